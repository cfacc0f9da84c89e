from . import run_process

run_process()
