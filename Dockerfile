# Targets: device, serving and train (the default). docs/containers.md has the commands.

# Any Debian or Ubuntu image whose python3 is 3.14, and has the venv module.
ARG BASE=python:3.14-slim
ARG SERVING_BASE=tensorflow/serving:2.20.0

FROM ${BASE} AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1
RUN python3 -m venv /opt/venv && useradd --create-home --uid 1000 dqn && install -d -o dqn /data
COPY setup.cfg pyproject.toml README.md LICENSE constraints.txt requirements-device.txt /src/
COPY dqn_tf /src/dqn_tf
COPY cli /src/cli
WORKDIR /data
VOLUME /data
ENTRYPOINT ["dqn-tf"]

FROM base AS device
RUN pip install -c /src/constraints.txt -r /src/requirements-device.txt && pip install --no-deps /src
USER dqn
CMD ["evaluate", "pong"]

FROM ${SERVING_BASE} AS serving
ARG MODEL=pong
ENV MODEL_NAME=${MODEL}
COPY savedmodels/${MODEL} /models/${MODEL}
COPY dqn_tf/serving/batching.config dqn_tf/serving/monitoring.config /etc/
USER nobody
# Neither upstream's entrypoint script nor the server handles SIGTERM, which PID 1 then ignores, so
# `exec` would not be enough. When this shell exits, the kernel ends the server.
ENTRYPOINT ["bash", "-c", "trap 'exit 130' INT; trap 'exit 143' TERM; \"$@\" & wait $!", "bash", \
    "tf_serving_entrypoint.sh", "--enable_batching=true", \
    "--batching_parameters_file=/etc/batching.config", \
    "--monitoring_config_file=/etc/monitoring.config"]

FROM base AS train
ARG GPU=0
RUN pip install -c /src/constraints.txt "/src$([ "$GPU" = 0 ] || echo '[cuda]')"
USER dqn
CMD ["train", "pong", "--stop-at-score", "18"]
