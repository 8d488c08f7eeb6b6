# A coordinator and three members train, and then one member serves its model.
# docs/clusters.md says how to prepare.
x-party: &party
  image: hanse
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: on-failure:5

services:
  coordinator:
    <<: *party
    command: join /job/job.toml --as coordinator --key /keys/key --local /job/local.toml --out run --resume
    volumes: [./job:/job:ro, coordinator:/work]
    secrets: [{ source: coordinator, target: /keys/key }]

  village:
    <<: *party
    command: join /job/job.toml --as village --key /keys/key --data /data/rows.csv --out run --resume
    volumes: [./job:/job:ro, ./data/village.csv:/data/rows.csv:ro, village:/work]
    secrets: [{ source: village, target: /keys/key }]

  town:
    <<: *party
    command: join /job/job.toml --as town --key /keys/key --data /data/rows.csv --out run --resume
    volumes: [./job:/job:ro, ./data/town.csv:/data/rows.csv:ro, town:/work]
    secrets: [{ source: town, target: /keys/key }]

  city:
    <<: *party
    command: join /job/job.toml --as city --key /keys/key --data /data/rows.csv --out run --resume
    volumes: [./job:/job:ro, ./data/city.csv:/data/rows.csv:ro, city:/work]
    secrets: [{ source: city, target: /keys/key }]

  server:
    <<: *party
    command: serve run --host 0.0.0.0 --local /job/local.toml
    depends_on:
      town: { condition: service_completed_successfully }
    ports: ["127.0.0.1:8000:8000"]
    volumes: [./job:/job:ro, town:/work:ro]
    secrets:
      - { source: token, target: /keys/token }
      - { source: tls-certificate, target: /keys/tls.crt }
      - { source: tls-key, target: /keys/tls.key }

volumes:
  coordinator:
  village:
  town:
  city:

secrets:
  coordinator: { file: keys/coordinator.key }
  village: { file: keys/village.key }
  town: { file: keys/town.key }
  city: { file: keys/city.key }
  token: { file: keys/token }
  tls-certificate: { file: keys/tls.crt }
  tls-key: { file: keys/tls.key }
