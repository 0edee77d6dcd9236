# One image for all roles. Build it from the repository's root.
FROM python:3.14-slim-trixie

# TorchServe's front end is a Java program.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-25-jre-headless \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home slatewise \
    && install --directory --owner slatewise --group slatewise /data \
    && pip install --no-cache-dir uv==0.14.1

# For a GPU, build with --build-arg TORCH=cu132.
ARG TORCH=cpu

# Dependencies come first, so that a change of code rebuilds only the last layer.
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN uv pip install --system --no-cache --compile-bytecode --torch-backend=$TORCH \
    --requirements pyproject.toml --constraints constraints.txt
COPY . .
RUN pip install --no-cache-dir --no-deps .

USER slatewise
WORKDIR /data
ENV SLATEWISE_HOME=/data
ENTRYPOINT ["slatewise"]
