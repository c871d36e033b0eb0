# Stand-ins for the official images, with only what our files assume of them.
ARG TOOLCHAIN
FROM ${TOOLCHAIN} AS toolchain

FROM gpuherd-test/debootstrap AS debian
LABEL gpuherd-test=true

FROM debian AS apt
ENV DEBIAN_FRONTEND=noninteractive
RUN echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/fast \
 && echo 'APT::Install-Recommends "false"; APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/ours \
 && apt-get update -qq

# Like rust:slim, it has a C compiler, but no make and no C++.
FROM apt AS rust
RUN apt-get install -qq gcc libc6-dev
COPY --from=toolchain /bin /usr/local/bin
COPY --from=toolchain /lib /usr/local/lib
COPY --from=toolchain /ca-certificates.crt /etc/ssl/certs/

FROM apt AS with-postgresql
RUN groupadd --system --gid 999 postgres \
 && useradd --system --uid 999 --gid 999 --home-dir /var/lib/postgresql postgres \
 && mkdir -p /etc/postgresql-common/createcluster.d \
 && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf \
 && apt-get install -qq postgresql

# With the volume of versions up to 17, which would take the data unless PGDATA is elsewhere.
FROM with-postgresql AS postgres
RUN install -d -o postgres -g postgres -m 1777 /var/lib/postgresql /var/lib/postgresql/data
ENV PATH=$PATH:/usr/lib/postgresql/15/bin PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
VOLUME /var/lib/postgresql/data
COPY postgres-entrypoint /usr/local/bin/
ENTRYPOINT ["postgres-entrypoint"]
STOPSIGNAL SIGINT
CMD ["postgres"]

# A machine to install the packages on. Its systemd gets only the container's own cgroup.
FROM with-postgresql AS machine
RUN apt-get install -qq ca-certificates dbus systemd
ENV container=docker
STOPSIGNAL SIGRTMIN+3
CMD ["sh", "-c", "mount -t cgroup2 none /sys/fs/cgroup && exec /lib/systemd/systemd"]
