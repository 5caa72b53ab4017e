# From the repository's root:
#   docker build -f docker/Dockerfile -t fedpress .
#   docker build -f docker/Dockerfile -t fedpress-example --target example .

# Any image of Debian 12.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY run .
COPY scripts/dependencies.sh scripts/
RUN ./run deps build
COPY . .
RUN cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release \
        -DFEDPRESS_BUILD_BENCHMARKS=OFF -DFEDPRESS_BUILD_TESTS=OFF \
    && ninja -C build -j "$(nproc)" fedpress fashion_client fashion_model \
    && cpack --config build/CPackConfig.cmake -B /packages
# The package also has the SDK, which needs libcurl. A server gets only the program and its needs.
# dpkg-shlibdeps insists on a debian/control.
WORKDIR /unpacked
RUN dpkg-deb --extract /packages/*.deb . \
    && mkdir debian && touch debian/control \
    && dpkg-shlibdeps -O usr/bin/fedpress >needs \
    && sed -i 's/^shlibs:Depends=//' needs

FROM ${BASE} AS installed
COPY --from=build /unpacked/needs /tmp/
# The system's authorities are for reaching an OpenID Connect provider.
# Any user may write to the volumes, so that `--user` can name the owner of the job's keys.
RUN apt-get update \
    && apt-get satisfy -y --no-install-recommends "$(cat /tmp/needs), ca-certificates" \
    && apt-get clean \
    && rm -r /tmp/needs /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin fedpress \
    && install -d -m 1777 /job /state
WORKDIR /job

# The whole package, and the Fashion-MNIST client with its data.
FROM installed AS example
COPY --from=build /packages/*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/*.deb dataset-fashion-mnist \
    && apt-get clean \
    && rm -r /tmp/*.deb /var/lib/apt/lists/* \
    && install -d -o fedpress /credentials
COPY --from=build /source/build/fashion_client /source/build/fashion_model /usr/local/bin/
COPY docker/set-up-demo.sh /usr/local/bin/set-up-demo
USER 10001
ENTRYPOINT ["fashion_client"]

FROM installed AS server
COPY --from=build /unpacked/usr/bin/fedpress /usr/bin/
COPY --from=build /source/LICENSE /usr/share/doc/fedpress/copyright
# Inside a container, only the ports that are published can be reached from outside.
ENV FEDPRESS_SERVER__LISTEN=0.0.0.0:7878 \
    FEDPRESS_SERVER__MONITOR=0.0.0.0:7879 \
    FEDPRESS_SERVER__STATE_DIR=/state
USER 10001
VOLUME /state
# 8443 is for the HTTPS door, which stays shut without server.https.
EXPOSE 7878 7879 8443
HEALTHCHECK --interval=5s --start-period=30s CMD ["fedpress", "health"]
ENTRYPOINT ["fedpress"]
CMD ["serve", "job.toml"]
