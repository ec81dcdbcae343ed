# A hospital's site. It listens on no port. docs/install.md has the steps.
# Each federation gets a folder with a name of its own. The home is in state/, which no compose command deletes.
x-site: &site
  image: ${IMAGE:-localhost/fedsurv-site}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]

services:
  site:
    <<: *site
    restart: unless-stopped
    environment: &proxy [https_proxy, HTTPS_PROXY, no_proxy, NO_PROXY]
    volumes:
      - ./state:/var/lib/fedsurv

  # For most other commands: docker compose run --rm admin ...
  # Only this one sees the patients' table, and it has no network.
  admin:
    <<: *site
    profiles: [admin]
    network_mode: none
    volumes:
      - ./state:/var/lib/fedsurv
      - ./data:/data:ro
      - ./exchange:/exchange

  # For those that need the line, doctor and report: docker compose run --rm online ...
  online:
    <<: *site
    profiles: [admin]
    environment: *proxy
    volumes:
      - ./state:/var/lib/fedsurv
      - ./exchange:/exchange
