#!/bin/busybox sh
# shellcheck shell=sh
# Starts one of Cluster API's controllers in its Pod. The lab's builds serve webhooks on loopback only, so the Pod's
# port is passed on.
/bin/busybox nc -ll -p 9443 -e /bin/busybox nc 127.0.0.1 9444 &
exec /bin/controller "$@" --webhook-port=9444
