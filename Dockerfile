#   docker build --target server --tag gpuherd .
#   docker build --target agent --tag gpuherd-agent .
#   docker build --target connector --tag gpuherd-connector .

# The second needs a glibc at least as new as the first's.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
ARG CARGO_PROFILE=release
WORKDIR /src
COPY . .
# Only the programs outlive this step, so that its cached layer is small.
RUN CARGO_HOME=/tmp/cargo CARGO_INCREMENTAL=0 \
      cargo build --locked --profile "$CARGO_PROFILE" --target-dir /tmp/target \
 && install -D --target-directory /out /tmp/target/*/gpuherd /tmp/target/*/gpuherd-agent \
      /tmp/target/*/gpuherd-connector /tmp/target/*/gpuherd-probe \
 && rm -rf /tmp/cargo /tmp/target

FROM ${DEBIAN_IMAGE} AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE /usr/share/doc/gpuherd/
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /nonexistent gpuherd

FROM base AS agent
# The group lets it also run as root without CAP_DAC_OVERRIDE.
RUN install -d -o gpuherd -g root -m 770 /var/lib/gpuherd-agent
COPY --from=build /out/gpuherd-agent /usr/local/bin/
# NVIDIA's container toolkit mounts the host's NVML for these.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
ENV GPUHERD_SPOOL_DIR=/var/lib/gpuherd-agent
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["gpuherd-agent"]
CMD ["run"]

FROM base AS connector
COPY --from=build /out/gpuherd-connector /usr/local/bin/
USER 10001:10001
ENTRYPOINT ["gpuherd-connector"]
CMD ["kubernetes", "run"]

FROM base AS server
RUN install -d -o gpuherd -g gpuherd /var/lib/gpuherd
COPY --from=build /out/gpuherd /usr/local/bin/
ENV GPUHERD_LISTEN=0.0.0.0:8443 GPUHERD_DATA_DIR=/var/lib/gpuherd
USER 10001:10001
EXPOSE 8443
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m CMD ["gpuherd", "health"]
ENTRYPOINT ["gpuherd"]
CMD ["serve"]
