# It must match the board's JetPack. This one is for 6.1 and 6.2.
ARG BASE=nvcr.io/nvidia/pytorch:25.06-py3-igpu
FROM ${BASE}
COPY . /src
RUN /src/deploy/install-jetson.sh /opt/shieldwall
# CUDA needs both groups, by the numbers that the board gives them: `getent group render`.
ARG RENDER_GID=104
RUN (getent group "$RENDER_GID" || groupadd --gid "$RENDER_GID" board-render) \
    && useradd --system --uid 10001 --home-dir /var/lib/shieldwall --create-home --groups "video,$RENDER_GID" shieldwall
USER shieldwall
WORKDIR /var/lib/shieldwall
VOLUME /var/lib/shieldwall
ENTRYPOINT ["/opt/shieldwall/bin/shieldwall"]
CMD ["client", "run", "--client-dir", "site", "--data", "/data", "--policy", "/etc/shieldwall/policy.yaml"]
