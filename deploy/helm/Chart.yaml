apiVersion: v2
name: gpuherd
description: GPU fleet telemetry, idle cost and scheduling. The server, the agent, or both.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
