# Stands in for the rust image. The context is this machine's toolchain.
FROM localhost/stand-in/debian-gcc
COPY bin /usr/local/bin
COPY lib /usr/local/lib
# Kept apart from the image's own roots, which end up in the final image.
COPY --from=roots ca-certificates.crt /etc/host-roots.crt
ENV CARGO_HTTP_CAINFO=/etc/host-roots.crt PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
