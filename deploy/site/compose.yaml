# A hospital's site. It listens on no port. docs/install.md has the steps.
name: fedsurv-site

services:
  site:
    image: localhost/fedsurv-site
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    environment:
      - https_proxy
    volumes:
      - home:/var/lib/fedsurv

  # For every other command: docker compose run --rm admin ...
  # Only this one sees the patients' table, and it has no network.
  admin:
    image: localhost/fedsurv-site
    profiles: [admin]
    network_mode: none
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    volumes:
      - home:/var/lib/fedsurv
      - ./data:/data:ro
      - ./exchange:/exchange

volumes:
  home: {}
