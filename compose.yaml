# Serves savedmodels/$MODEL with `dqn-tf serve`. docs/containers.md has the commands.
services:
  model:
    build:
      context: .
      target: train
    command:
      - serve
      - /models/${MODEL:-pong}
      - --host=0.0.0.0
      - --port=8501
      - --grpc-port=8500
    ports:
      # The server has no authentication, so it is published on loopback only.
      - 127.0.0.1:8501:8501
      - 127.0.0.1:8500:8500
    volumes:
      - ./savedmodels:/models:ro
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import json, sys, urllib.request
          opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
          versions = json.load(opener.open(sys.argv[1]))["model_version_status"]
          sys.exit(not any(version["state"] == "AVAILABLE" for version in versions))
        - http://127.0.0.1:8501/v1/models/${MODEL:-pong}
      interval: 10s
      timeout: 5s
      start_period: 60s
    stop_grace_period: 40s
    restart: unless-stopped
