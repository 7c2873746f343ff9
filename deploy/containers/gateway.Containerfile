# Build it with target/dist as the context. Mount the gateway's directory at /etc/longhaul-gateway, readable by user 7400.
FROM debian:13-slim AS unpacked
ARG VERSION=0.1.0
# Or aarch64, or armv7. It must be the base image's.
ARG ARCH=x86_64
ADD longhaul-gateway-${VERSION}-${ARCH}-linux.tar.gz /unpacked/
RUN mv /unpacked/longhaul-gateway-${VERSION}-${ARCH}-linux /dist

FROM debian:13-slim
# A new volume takes its owner and mode from this directory.
RUN install -d -o 7400 -g 7400 -m 0700 /var/lib/longhaul-gateway
# The whole archive, so that the licences go along.
COPY --from=unpacked /dist /opt/longhaul-gateway
ENV PATH=/opt/longhaul-gateway:$PATH
ENV LONGHAUL_GATEWAY_CONFIG=/etc/longhaul-gateway/gateway.toml
USER 7400:7400
VOLUME /var/lib/longhaul-gateway
EXPOSE 8883
ENTRYPOINT ["longhaul-gateway"]
CMD ["--config", "/etc/longhaul-gateway/gateway.toml"]
