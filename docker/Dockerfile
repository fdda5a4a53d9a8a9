# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t loraloom:cpu .
#   docker build -f docker/Dockerfile --target cuda -t loraloom:cuda .

# Its CUDA may be no newer in major version than the host's driver. Before 13.0.3, cuBLAS can give
# wrong results on Blackwell.
ARG CUDA_IMAGE=nvidia/cuda:13.0.3-runtime-ubuntu24.04

# One binary serves both images: it finds NVIDIA's libraries at run time.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/loraloom

FROM ${CUDA_IMAGE} AS cuda
# Several GPUs need NCCL, which not every one of NVIDIA's images has.
RUN ldconfig -p | grep -q 'libnccl\.so\.2' || (apt-get update \
    && apt-get install --yes --no-install-recommends "libnccl2=*+cuda${CUDA_VERSION%.*}" \
    && rm -rf /var/lib/apt/lists/*)
RUN --mount=source=docker/prepare-image,target=/prepare-image sh /prepare-image
COPY --from=build /source/target/release/loraloom /usr/local/bin/
ENV HOME=/home/loraloom LORALOOM_HOST=0.0.0.0 LORALOOM_DEVICE=cuda
# All shards are in one process, so NCCL need not listen on the network.
ENV NCCL_SOCKET_IFNAME=lo
USER 10001:10001
WORKDIR /home/loraloom
EXPOSE 8080
ENTRYPOINT ["loraloom"]
CMD ["serve"]

FROM debian:bookworm-slim AS cpu
RUN --mount=source=docker/prepare-image,target=/prepare-image sh /prepare-image
COPY --from=build /source/target/release/loraloom /usr/local/bin/
ENV HOME=/home/loraloom LORALOOM_HOST=0.0.0.0 LORALOOM_DEVICE=cpu
USER 10001:10001
WORKDIR /home/loraloom
EXPOSE 8080
ENTRYPOINT ["loraloom"]
CMD ["serve"]
