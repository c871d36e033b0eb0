# Gives the agent the test NVML library in place of a GPU, and a file in place of the kernel's log.
services:
  agent:
    deploy: !reset
    devices: !reset []
    environment:
      GPUHERD_INTERVAL_SECONDS: 1
      GPUHERD_TEST_NVML_SCENARIO: /fixtures/scenario.toml
    volumes:
      - ${FIXTURES}:/fixtures:ro
      - ${FIXTURES}/kmsg:/dev/kmsg:ro
      - ${NVML_LIBRARY}:/usr/lib/libnvidia-ml.so.1:ro
