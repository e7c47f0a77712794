# An image in which pvrdma-lab runs with no privilege, device or network:
#
#     docker build --tag pvrdma .
#
# SPDX-License-Identifier: GPL-2.0-or-later

ARG BASE=debian:13

FROM $BASE AS tools
ARG DEBIAN_FRONTEND=noninteractive
# A layer of its own, so that it outlasts a change to the sources.
COPY scripts/packages/build.txt scripts/packages/release.txt /packages/
RUN apt-get update && sed 's/#.*//' /packages/* | \
    xargs apt-get install --yes --no-install-recommends

FROM tools AS package
COPY . /src
RUN /src/scripts/package

FROM $BASE
ARG DEBIAN_FRONTEND=noninteractive
COPY --from=package /src/build/package/pvrdma_*.deb /tmp/
RUN apt-get update && \
    apt-get install --yes --no-install-recommends /tmp/pvrdma_*.deb \
        ca-certificates git iputils-ping libibverbs-dev librdmacm-dev \
        perftest procps python3-pytest rdmacm-utils && \
    apt-get clean && rm /tmp/pvrdma_*.deb

# The guests' kernel is made now, where any user ID can find and lock it.
ENV PVRDMA_CACHE=/var/cache/pvrdma
RUN PYTHONPATH=/usr/share/pvrdma python3 -m pvrdma_lab.image && \
    chmod a+w $PVRDMA_CACHE $PVRDMA_CACHE/guest/lock

WORKDIR /work
CMD ["pvrdma-lab", "doctor"]
