name: shieldwall
services:
  coordinator:
    build: {context: .., dockerfile: deploy/coordinator.Dockerfile}
    environment:
      SHIELDWALL_ADVERTISE: ${SHIELDWALL_ADVERTISE:?Set it to the HOST:PORT that sites dial}
      SHIELDWALL_SCRAPE_DIR: /var/lib/shieldwall-scrape
    ports: ["7443:7443", "127.0.0.1:8470:8470"]
    volumes: ["state:/var/lib/shieldwall", "scrape:/var/lib/shieldwall-scrape"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import ssl, urllib.request;
          urllib.request.urlopen("https://127.0.0.1:8470/readyz", context=ssl.create_default_context(cafile="state/authority.crt"))
      start_period: 2m
    init: true
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
  prometheus:
    image: prom/prometheus:v3.5.0
    depends_on:
      coordinator: {condition: service_healthy}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "scrape:/scrape:ro", "series:/prometheus"]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
volumes:
  state:
  scrape:
  series:
