# The coordinator. docs/install.md has the steps.
# `STUDY=name docker compose up` runs work/name.toml into work/name/, or resumes it.
services:
  coordinator:
    image: localhost/fedsurv
    command: [run, federation, "${STUDY:-study}.toml", --out, "${STUDY:-study}", --resume, --listen, "0.0.0.0:8443"]
    restart: "on-failure:10"
    ports: ["8443:8443"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    volumes:
      - ./work:/var/lib/fedsurv
