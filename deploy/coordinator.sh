#!/bin/sh
# A container's entry point: sets the coordinator up on its first start, then runs it with the arguments given.
set -eu

if [ ! -e state/server.json ]; then
    shieldwall server init --server-dir state \
        --advertise "${SHIELDWALL_ADVERTISE:?Set it to the HOST:PORT that sites dial}" \
        --listen "${SHIELDWALL_LISTEN:-0.0.0.0:7443}" --http "${SHIELDWALL_HTTP:-0.0.0.0:8470}"
fi

# What Prometheus needs, and nothing else of the state.
scrape="${SHIELDWALL_SCRAPE_DIR:-}"
if [ -n "$scrape" ] && [ ! -s "$scrape/token" ]; then
    install -m 644 state/authority.crt "$scrape/authority.crt"
    shieldwall token create --server-dir state --role viewer --name prometheus >"$scrape/token"
fi

exec shieldwall server run --server-dir state --log-json "$@"
