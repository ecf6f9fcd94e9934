# docker build --tag acc .                         an image with acc and PyTorch
# docker build --target wheel --output dist .      only the wheel
#
# BASE may be any image with glibc 2.28, Python 3.11 and pip, such as NVIDIA's for PyTorch.
ARG BASE=python:3.13-slim

FROM mambaorg/micromamba:2 AS build
USER root
WORKDIR /acc
COPY toolchain toolchain
COPY scripts/install-packages scripts/
RUN scripts/install-packages
COPY . .
RUN scripts/wheel

FROM scratch AS wheel
COPY --from=build /acc/dist/*.whl /

FROM $BASE
RUN --mount=from=wheel,target=/wheel pip install --no-cache-dir /wheel/*.whl
