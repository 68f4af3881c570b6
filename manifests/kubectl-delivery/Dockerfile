# An image for --mpi-kubectl-delivery-image: docker build --tag IMAGE manifests/kubectl-delivery
ARG KUBERNETES_VERSION=v1.34.3
FROM registry.k8s.io/kubectl:${KUBERNETES_VERSION} AS kubectl

FROM busybox:1.37
COPY --from=kubectl /bin/kubectl /usr/local/bin/kubectl
USER 65532:65532
CMD ["sh", "-c", "cp /usr/local/bin/kubectl \"$TARGET_DIR\"/"]
