"""Installed as `sitecustomize`: redirects every `requests` call to a mock server on loopback.

The URL is replaced before proxies are selected, so the proxy settings still decide whether a
request is sent. The original URL is logged once the request has succeeded or failed.
"""

import os
from pathlib import Path

import requests

_send_request = requests.Session.request


def _redirect_request(session, method, url, **options):
    try:
        return _send_request(session, method, os.environ["MOCK_SERVER_URL"], **options)
    finally:
        with Path(os.environ["REQUEST_LOG"]).open("a") as log:
            print(url, file=log)


requests.Session.request = _redirect_request
