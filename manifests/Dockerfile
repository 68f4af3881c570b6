# The operator's image. From the repository's root: docker build --file manifests/Dockerfile --tag IMAGE .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package trainyard
# The agent runs in the jobs' images, which may have another libc or none.
RUN cargo rustc --locked --release --package trainyard-agent --bin trainyard-agent -- \
    -C target-feature=+crt-static -C strip=symbols

FROM gcr.io/distroless/cc-debian12
COPY --from=build /src/target/release/trainyard /usr/local/bin/trainyard
COPY --from=build /src/target/release/trainyard-agent /trainyard-agent
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/trainyard"]
CMD ["operator"]
