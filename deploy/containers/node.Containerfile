# Build it with target/dist as the context. Mount the node's directory at /etc/longhaul, readable by user 7400.
FROM debian:13-slim AS unpacked
ARG VERSION=0.1.0
# Or aarch64, or armv7. It must be the base image's.
ARG ARCH=x86_64
ADD longhaul-${VERSION}-${ARCH}-linux.tar.gz /unpacked/
RUN mv /unpacked/longhaul-${VERSION}-${ARCH}-linux /dist

FROM debian:13-slim
# A new volume takes its owner and mode from this directory.
RUN install -d -o 7400 -g 7400 -m 0700 /var/lib/longhaul
# The whole archive, so that the licences go along.
COPY --from=unpacked /dist /opt/longhaul
ENV PATH=/opt/longhaul:$PATH
USER 7400:7400
VOLUME /var/lib/longhaul
EXPOSE 7400 7401 7402
ENTRYPOINT ["longhaul"]
CMD ["node", "--config", "/etc/longhaul/node.toml"]
