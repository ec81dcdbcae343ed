# A coordinator and three sites on the demo data. In this folder: docker compose up
# The report is left in results/. To start afresh: docker compose down --volumes
name: fedsurv-rehearsal

x-locked-down: &locked-down
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]
  environment:
    METHOD: ${METHOD:-syndsurv}

x-server: &server
  <<: *locked-down
  image: localhost/fedsurv

x-site: &site
  <<: *locked-down
  image: localhost/fedsurv-site
  entrypoint: [sh, /rehearsal/site.sh]

x-peer: &peer
  <<: *site
  profiles: [adfed]
  healthcheck: {disable: true}
  entrypoint: [sh, /rehearsal/peer.sh]

services:
  # Stands in for the hospitals' exports, then carries the results out to the host.
  helper:
    <<: *server
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE]
    healthcheck: {disable: true}
    entrypoint: [sh, /rehearsal/helper.sh]
    volumes:
      - ./rehearsal:/rehearsal:ro
      - ./results:/results
      - exchange:/exchange
      - coordinator:/var/lib/fedsurv
      - data-1:/demo/site-1
      - data-2:/demo/site-2
      - data-3:/demo/site-3

  coordinator:
    <<: *server
    build: {context: .., dockerfile: docker/Dockerfile, target: server}
    entrypoint: [sh, /rehearsal/coordinator.sh]
    volumes: ["./rehearsal:/rehearsal:ro", "exchange:/exchange", "coordinator:/var/lib/fedsurv"]

  site-1:
    <<: *site
    build: {context: .., dockerfile: docker/Dockerfile, target: client}
    command: [site-1]
    volumes: ["./rehearsal:/rehearsal:ro", "exchange:/exchange", "data-1:/data:ro", "home-1:/var/lib/fedsurv"]

  site-2:
    <<: *site
    command: [site-2]
    volumes: ["./rehearsal:/rehearsal:ro", "exchange:/exchange", "data-2:/data:ro", "home-2:/var/lib/fedsurv"]

  site-3:
    <<: *site
    image: localhost/fedsurv-site-slim
    build: {context: .., dockerfile: docker/Dockerfile, target: client-slim}
    command: [site-3]
    volumes: ["./rehearsal:/rehearsal:ro", "exchange:/exchange", "data-3:/data:ro", "home-3:/var/lib/fedsurv"]

  # AdFed, with no coordinator: docker compose build && docker compose up enroller peer-1 peer-2 peer-3
  # The enroller only issues certificates, and carries the results out to the host.
  enroller:
    <<: *server
    profiles: [adfed]
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE]
    healthcheck: {disable: true}
    entrypoint: [sh, /rehearsal/enroller.sh]
    volumes:
      - ./rehearsal:/rehearsal:ro
      - ./results:/results
      - peer-exchange:/exchange
      - peer-data-1:/demo/site-1
      - peer-data-2:/demo/site-2
      - peer-data-3:/demo/site-3

  peer-1:
    <<: *peer
    command: [peer-1]
    volumes: ["./rehearsal:/rehearsal:ro", "peer-exchange:/exchange", "peer-data-1:/data:ro", "peer-1:/var/lib/fedsurv"]

  peer-2:
    <<: *peer
    command: [peer-2]
    volumes: ["./rehearsal:/rehearsal:ro", "peer-exchange:/exchange", "peer-data-2:/data:ro", "peer-2:/var/lib/fedsurv"]

  peer-3:
    <<: *peer
    command: [peer-3]
    volumes: ["./rehearsal:/rehearsal:ro", "peer-exchange:/exchange", "peer-data-3:/data:ro", "peer-3:/var/lib/fedsurv"]

volumes:
  exchange: {}  # stands in for e-mail: requests, invitations and the study file
  coordinator: {}
  home-1: {}
  home-2: {}
  home-3: {}
  data-1: {}
  data-2: {}
  data-3: {}
  peer-exchange: {}
  peer-1: {}
  peer-2: {}
  peer-3: {}
  peer-data-1: {}
  peer-data-2: {}
  peer-data-3: {}
