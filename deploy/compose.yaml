# One host. It does not start without the secrets that make-env writes to .env.
name: clonespot

# No service names an `image`: Compose then tags each build separately, and they share layers.
x-component: &component
  build: {context: .., dockerfile: deploy/Dockerfile, target: api}
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}
  environment:
    CLONESPOT_DATABASE_URL: postgresql://clonespot:${POSTGRES_PASSWORD:?run make-env}@postgres/clonespot
    CLONESPOT_REDIS_URL: redis://:${REDIS_PASSWORD:?run make-env}@redis/0
    CLONESPOT_STORAGE_URL: /var/lib/clonespot
    CLONESPOT_WEBHOOK_SECRET: ${CLONESPOT_WEBHOOK_SECRET:?run make-env}
    CLONESPOT_FLOWER_AUTH: ${CLONESPOT_FLOWER_AUTH:?run make-env}
    CLONESPOT_ALLOWED_URLS:
    CLONESPOT_THRESHOLD:
    CLONESPOT_CONCURRENCY:
    CLONESPOT_KEEP_CLEAN_DAYS:
    CLONESPOT_KEEP_FLAGGED_DAYS:
  volumes: ["media:/var/lib/clonespot"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: clonespot
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=clonespot]
      interval: 2s
      retries: 30

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, /etc/clonespot-redis.conf]
    configs:
      - {source: redis, target: /etc/clonespot-redis.conf}

  migrate:
    <<: *component
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *component
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import httpx2; httpx2.get('http://127.0.0.1:8000/readyz').raise_for_status()"]

  worker:
    <<: *component
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu, args: [TORCH_INDEX]}

  gpu-worker:
    <<: *component
    profiles: [gpu]
    build: {context: .., dockerfile: deploy/Dockerfile, target: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  flower:
    <<: *component
    command: [flower, --host, 0.0.0.0]
    ports: ["127.0.0.1:5555:5555"]
    volumes: []

configs:
  redis:
    # Persistence is off: Redis holds only notifications, which the sweeper resends.
    content: |
      requirepass ${REDIS_PASSWORD:?run make-env}
      save ""

volumes:
  postgres:
  media:
