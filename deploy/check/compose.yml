# Laid over docker-compose.yml: the image under test, and Debian's builds of the servers.
services:
  proxy-a: { image: localhost/onceward }
  proxy-b: { image: localhost/onceward }
  upstream: { image: localhost/onceward }
  redis:
    image: localhost/stand-in/servers
    working_dir: /data
  prometheus:
    image: localhost/stand-in/servers
    command: prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
