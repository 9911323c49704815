# Build from the repository's root: docker build -f docker/Dockerfile -t tds .
# The runtime image needs a glibc at least as new as the one that tds was built with.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# A ready-built tds in the build context, to use instead of compiling one.
ARG BINARY=
WORKDIR /src
COPY . .
RUN if [ -n "$BINARY" ]; then install -D "$BINARY" /out/usr/local/bin/tds; \
    else cargo install --locked --path dispatcher --root /out/usr/local; fi
# The runtime image gets the libraries that Kafka's client links, the CA certificates,
# and a directory for a file archive. So it needs no package manager.
RUN mkdir -p /out/usr/lib /out/etc/ssl/certs /data \
    && ldd /out/usr/local/bin/tds \
        | awk '/libssl|libcrypto|libz/ { print $3 }' \
        | xargs -r cp -L -t /out/usr/lib \
    && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ \
    && install -D -m 644 -t /out/usr/share/doc/tds LICENSE-*

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=tds org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /out /
COPY --from=build --chown=65532:65532 /data /var/lib/tds
VOLUME /var/lib/tds
USER 65532:65532
ENV TDS_LISTEN=0.0.0.0:7420 SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["/usr/local/bin/tds", "health"]
ENTRYPOINT ["/usr/local/bin/tds"]
CMD ["serve"]
