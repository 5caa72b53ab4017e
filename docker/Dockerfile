# From the repository's root:
#   docker build -f docker/Dockerfile -t fedpress .
#   docker build -f docker/Dockerfile -t fedpress-example --target example .

# Any image of Debian 12.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY run .
RUN ./run deps build
COPY . .
RUN cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release \
        -DFEDPRESS_BUILD_BENCHMARKS=OFF -DFEDPRESS_BUILD_TESTS=OFF \
    && ninja -C build -j "$(nproc)" fedpress fashion_client fashion_model \
    && cpack --config build/CPackConfig.cmake -B /packages

FROM ${BASE} AS installed
COPY --from=build /packages/*.deb /tmp/
# Any user may write to the volumes, so that `--user` can name the owner of the job's keys.
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/*.deb \
    && apt-get clean \
    && rm -r /tmp/*.deb /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin fedpress \
    && install -d -m 1777 /job /state
WORKDIR /job

# The Fashion-MNIST client, with its data.
FROM installed AS example
RUN apt-get update \
    && apt-get install -y --no-install-recommends dataset-fashion-mnist \
    && apt-get clean \
    && rm -r /var/lib/apt/lists/* \
    && install -d -o fedpress /credentials
COPY --from=build /source/build/fashion_client /source/build/fashion_model /usr/local/bin/
COPY docker/set-up-demo.sh /usr/local/bin/set-up-demo
USER 10001
ENTRYPOINT ["fashion_client"]

FROM installed AS server
# Inside a container, only the ports that are published can be reached from outside.
ENV FEDPRESS_SERVER__LISTEN=0.0.0.0:7878 \
    FEDPRESS_SERVER__MONITOR=0.0.0.0:7879 \
    FEDPRESS_SERVER__STATE_DIR=/state
USER 10001
VOLUME /state
EXPOSE 7878 7879
HEALTHCHECK --interval=5s --start-period=30s CMD ["fedpress", "health"]
ENTRYPOINT ["fedpress"]
CMD ["serve", "job.toml"]
