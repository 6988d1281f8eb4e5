openapi: 3.1.0
info:
  title: Sentinel
  version: 0.1.0
  description: >
    Every HTTP route of a node. The tags `checks` and `admin` say which port serves each. HEAD works
    wherever GET does. Later releases may add fields to any answer.
servers:
  - {url: "http://127.0.0.1:8080", description: "The port for checks (--listen)"}
  - {url: "http://127.0.0.1:9090", description: "The admin port (--admin)"}
tags:
  - {name: checks, description: Served on --listen.}
  - {name: admin, description: Served on --admin.}
security: [{key: []}]

paths:
  /v1/check:
    post:
      operationId: check
      summary: Decide one check
      tags: [checks]
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Check"}}}
      responses: &decided
        "200": {$ref: "#/components/responses/Decision"}
        "429": {$ref: "#/components/responses/Decision"}
        default: &problem {$ref: "#/components/responses/Problem"}
    get:
      operationId: checkByQuery
      summary: Decide one check, which spends as a POST does
      tags: [checks]
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - {name: client, in: query, required: true, schema: &string {type: string}}
        - {name: key, in: query, schema: *string}
        - {name: cost, in: query, schema: &amount {$ref: "#/components/schemas/Amount"}}
        - {name: plan, in: query, schema: *string}
        - {name: caller, in: query, schema: *string}
        - {name: request_id, in: query, schema: *string}
        - {name: peek, in: query, schema: &boolean {type: boolean}}
        - {name: reserve, in: query, schema: *boolean}
        - {name: wait_ms, in: query, schema: &wait {type: integer, minimum: 0, maximum: 600000}}
        - {name: idempotency_key, in: query, schema: *string}
        - $ref: "#/components/parameters/Dotted"
      responses: *decided
  /v1/checks:
    post:
      operationId: checkMany
      summary: Decide many checks, each alone
      tags: [checks]
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Check"}}
      responses:
        "200":
          description: A decision or a problem for each, in order.
          content:
            application/json:
              schema:
                type: array
                items:
                  oneOf: [$ref: "#/components/schemas/Decision", $ref: "#/components/schemas/Problem"]
        default: *problem
  /v1/settle:
    post:
      operationId: settle
      summary: Report a call's true cost, and free its leases
      tags: [checks]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [ticket]
              additionalProperties: false
              properties: {ticket: *string, cost: {$ref: "#/components/schemas/Cost"}}
      responses:
        "200":
          description: It is settled, now or before.
          content:
            application/json:
              schema:
                type: object
                required: [id, result, cost]
                properties:
                  id: &id {type: string, format: uuid}
                  result: {enum: [applied, deferred, already_settled]}
                  cost: &units {$ref: "#/components/schemas/Units"}
        default: *problem
  /v1/renew:
    post:
      operationId: renew
      summary: Start a ticket's leases afresh
      tags: [checks]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [ticket], additionalProperties: false, properties: {ticket: *string}}
      responses:
        "200":
          description: Use the new ticket from now on.
          content:
            application/json:
              schema:
                type: object
                required: [id, result, ticket, lease_ms]
                properties:
                  id: *id
                  result: {enum: [applied, deferred]}
                  ticket: *string
                  lease_ms: &count {type: integer, minimum: 0}
        default: *problem
  /v1/pause:
    post:
      operationId: pause
      summary: Have every node refuse a client, or one of its keys, for up to an hour
      tags: [checks]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [client, for_ms]
              additionalProperties: false
              properties:
                client: *string
                for_ms: {type: integer, minimum: 1}
                key: {type: string, minLength: 1, maxLength: 512}
                caller: &label {type: string, maxLength: 256}
      responses:
        "200":
          description: How long the pause has to run, and whether Redis has it.
          content:
            application/json:
              schema: {type: object, required: [for_ms, shared], properties: {for_ms: *count, shared: *boolean}}
        default: *problem
  /v1/auth/{target}:
    get:
      operationId: forwardAuth
      summary: Forward auth for a proxy
      tags: [checks]
      security: [{proxyKey: []}]
      parameters:
        - name: target
          in: path
          required: true
          description: The client, then any options after slashes, as in web/status=403.
          schema: *string
      responses:
        "200": {description: Allowed.}
        "429": {description: Refused. Sentinel-Reason says why.}
        "403": {description: "Refused, with the option status=403."}
        "500": {description: "A mistake in the setup, which Sentinel-Error names."}
        "503": {description: "Overloaded or without policies; or refused, with the option status=503."}
  /json:
    post:
      operationId: shouldRateLimit
      summary: Envoy's ShouldRateLimit, in protobuf's JSON mapping
      tags: [checks]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [domain, descriptors]
              properties:
                domain: *string
                hitsAddend: {type: [integer, string]}
                descriptors:
                  type: array
                  items:
                    type: object
                    properties:
                      entries: {type: array, items: {type: object, properties: {key: *string, value: *string}}}
                      limit: &object {type: object}
                      hitsAddend: {type: [integer, string]}
      responses:
        "200": &verdict
          description: A RateLimitResponse.
          content:
            application/json:
              schema:
                type: object
                required: [overallCode]
                additionalProperties: true
                properties: {overallCode: {enum: [OK, OVER_LIMIT]}, statuses: {type: array, items: *object}}
        "429": *verdict
        default: *problem

  /healthz:
    get:
      operationId: getHealth
      summary: Whether the process answers
      tags: &both [checks, admin]
      security: []
      responses:
        "200":
          description: It does.
          content: {application/json: {schema: {type: object, required: [healthy], properties: {healthy: *boolean}}}}
  /readyz:
    get:
      operationId: getReadiness
      summary: Whether the node has finished starting, and is not shutting down
      tags: *both
      security: []
      responses:
        "200":
          description: It is ready.
          content: {application/json: {schema: {type: object, required: [ready], properties: {ready: *boolean}}}}
        "503": *problem
  /status:
    get:
      operationId: getStatus
      summary: The state of this node
      description: It needs no key while the admin port is bound to loopback.
      tags: [admin]
      parameters:
        - {name: client, in: query, schema: *string}
        - &after {name: after, in: query, description: The previous page's last name., schema: *string}
      responses:
        "200":
          description: The main fields are given here.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: *problem
  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus
      description: It needs no key while the admin port is bound to loopback.
      tags: [admin]
      responses:
        "200": {description: The text format., content: {text/plain: {schema: *string}}}
        default: *problem
  /v1/members/{name}:
    parameters: &named [{name: name, in: path, required: true, schema: *string}]
    delete:
      operationId: forgetMember
      summary: Drop a node that is gone for good from the roster
      tags: [admin]
      responses: {"204": {description: It is forgotten.}, default: *problem}

  /v1/clients:
    get:
      operationId: listClients
      summary: A page of clients, with defaults filled in
      tags: [admin]
      parameters:
        - &search {name: search, in: query, description: Part of a name., schema: *string}
        - *after
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                required: [clients, total, next]
                properties:
                  clients: {type: array, items: {$ref: "#/components/schemas/ClientSummary"}}
                  total: *count
                  next: &text {type: [string, "null"]}
        default: *problem
  /v1/clients/{name}:
    parameters: *named
    get:
      operationId: getClient
      summary: A client's policy
      tags: [admin]
      responses:
        "200":
          description: The fields that were given.
          headers: {ETag: {schema: *string}, Sentinel-Owner: {schema: &owner {enum: [file, postgres]}}}
          content: &policy {application/json: {schema: {$ref: "#/components/schemas/Policy"}}}
        default: *problem
    put:
      operationId: putClient
      summary: Create or replace a client
      tags: [admin]
      parameters:
        - &dry_run {name: dry_run, in: query, schema: *boolean}
        - &if_match {name: If-Match, in: header, schema: *string}
        - {name: If-None-Match, in: header, schema: *string}
      requestBody: {required: true, content: *policy}
      responses:
        "200": &written {$ref: "#/components/responses/Written"}
        "201": *written
        default: *problem
    delete:
      operationId: deleteClient
      summary: Remove a client and its stored keys
      tags: [admin]
      parameters: [*dry_run, *if_match]
      responses: &writes {"200": *written, default: *problem}
  /v1/clients/{name}/reset:
    parameters: *named
    post:
      operationId: resetCounter
      summary: Forget what one counter holds
      tags: [admin]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {limit: *string, key: *string}}}}
      responses: *writes
  /v1/keys:
    get:
      operationId: listKeys
      summary: A page of API keys
      tags: [admin]
      parameters: [{name: client, in: query, schema: *string}, *search, *after, *limit]
      responses:
        "200":
          description: In order of name, without their hashes.
          content:
            application/json:
              schema:
                type: object
                required: [keys, total, next]
                properties:
                  keys:
                    type: array
                    items:
                      type: object
                      required: [name, role, client, caller, owner]
                      properties:
                        name: *string
                        role: &role {enum: [client, gateway, viewer]}
                        client: *text
                        caller: *text
                        owner: *owner
                  total: *count
                  next: *text
        default: *problem
    post:
      operationId: createKey
      summary: Issue an API key
      description: The answer's `key` is the only copy of the secret.
      tags: [admin]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, properties: {name: *string, role: *role, client: *string, caller: *label}}
      responses: {"201": *written, default: *problem}
  /v1/keys/{name}:
    parameters: *named
    delete:
      operationId: deleteKey
      summary: Revoke an API key
      tags: [admin]
      parameters: [*dry_run]
      responses: *writes
  /v1/apply:
    post:
      operationId: apply
      summary: Store a whole policy file, all or nothing
      tags: [admin]
      parameters: [{name: prune, in: query, schema: *boolean}, *dry_run]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                clients: {type: object, additionalProperties: {$ref: "#/components/schemas/Policy"}}
                keys: {type: object, additionalProperties: *object}
      responses: *writes
  /v1/history:
    get:
      operationId: getHistory
      summary: Who changed what, newest first
      tags: [admin]
      parameters:
        - {name: client, in: query, schema: *string}
        - {name: key, in: query, schema: *string}
        - {name: before, in: query, description: The previous page's next., schema: *count}
        - *limit
      responses:
        "200":
          description: A page of changes.
          content:
            application/json:
              schema:
                type: object
                required: [changes, next]
                properties:
                  changes: &changes {type: array, items: {$ref: "#/components/schemas/Change"}}
                  next: &figure {type: [integer, "null"]}
        default: *problem

  /v1/usage:
    get:
      operationId: listUsage
      summary: Every client's fullest limit
      tags: *both
      parameters:
        - *search
        - {name: sort, in: query, schema: {enum: [nearest, name]}}
        - {name: offset, in: query, schema: *count}
        - *limit
      responses:
        "200":
          description: Figures up to 5 s old, or a second for each thousand clients if that is more.
          content:
            application/json:
              schema:
                type: object
                required: [total, clients]
                properties: {total: *count, clients: {type: array, items: {$ref: "#/components/schemas/Usage"}}}
        default: *problem
  /v1/clients/{name}/usage:
    parameters: *named
    get:
      operationId: getUsage
      summary: A client's use of each limit now
      tags: *both
      parameters:
        - {name: key, in: query, schema: *string}
        - {name: plan, in: query, schema: *string}
        - $ref: "#/components/parameters/Dotted"
      responses:
        "200":
          description: It is a peek.
          content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}}
        default: *problem
  /v1/clients/{name}/trend:
    parameters: *named
    get:
      operationId: getTrend
      summary: Counts over a period
      tags: *both
      parameters:
        - &days {name: days, in: query, schema: {type: integer, minimum: 1, maximum: 3660, default: 30}}
        - &month {name: month, in: query, description: In place of days., schema: {type: string, examples: [2026-12]}}
        - &timezone {name: timezone, in: query, schema: {type: string, default: UTC}}
        - {name: step, in: query, schema: &step {enum: [day, hour, minute]}}
        - &caller {name: caller, in: query, schema: *string}
        - &by_source {name: source, in: query, schema: &source {$ref: "#/components/schemas/Source"}}
        - *limit
      responses:
        "200":
          description: In all, and by time, caller and source.
          content:
            application/json:
              schema:
                type: object
                required: [total, points, callers, sources]
                properties:
                  client: *string
                  from: &time {type: string, format: date-time}
                  to: *time
                  timezone: *string
                  step: *step
                  total: {$ref: "#/components/schemas/Figures"}
                  points: &figures {type: array, items: {$ref: "#/components/schemas/Figures"}}
                  callers: *figures
                  sources: *figures
                  caller_count: *count
                  has_gaps: *boolean
        default: *problem
  /v1/clients/{name}/refused:
    parameters: *named
    get:
      operationId: getRefusedKeys
      summary: The most refused keys
      tags: *both
      parameters: [*days, *month, *timezone, *limit]
      responses:
        "200":
          description: The most refused first.
          content:
            application/json:
              schema:
                type: object
                required: [keys]
                properties:
                  client: *string
                  from: *time
                  to: *time
                  timezone: *string
                  keys: {type: array, items: {type: object, properties: {key: *string, denied: *count, last_hour: *time}}}
        default: *problem
  /v1/clients/{name}/outages:
    parameters: *named
    get:
      operationId: getOutages
      summary: The runs of minutes in which checks were decided without Redis
      tags: *both
      parameters: [*days, *month, *timezone, *limit]
      responses:
        "200":
          description: The latest first.
          content:
            application/json:
              schema:
                type: object
                required: [outages]
                properties:
                  client: *string
                  from: *time
                  to: *time
                  timezone: *string
                  outages:
                    type: array
                    items: {type: object, properties: {from: *time, to: *time, allowed: *count, denied: *count}}
        default: *problem
  /v1/clients/{name}/decisions:
    parameters: *named
    get:
      operationId: listDecisions
      summary: A page of the audit
      tags: *both
      parameters:
        - {name: allowed, in: query, schema: *boolean}
        - *caller
        - {name: key, in: query, schema: *string}
        - *by_source
        - {name: reason, in: query, schema: &reason {$ref: "#/components/schemas/Reason"}}
        - {name: request_id, in: query, schema: *string}
        - {name: id, in: query, schema: *id}
        - {name: from, in: query, schema: *time}
        - {name: to, in: query, schema: *time}
        - {name: cursor, in: query, description: The previous page's next., schema: *string}
        - *limit
      responses:
        "200":
          description: The latest first.
          content:
            application/json:
              schema:
                type: object
                required: [decisions, next]
                properties:
                  client: *string
                  decisions: {type: array, items: {$ref: "#/components/schemas/AuditedDecision"}}
                  next: *text
        default: *problem
  /v1/clients/{name}/export:
    parameters: *named
    get:
      operationId: export
      summary: A period's usage, for billing
      tags: *both
      parameters:
        - *days
        - *month
        - *timezone
        - {name: by, in: query, description: "Any of day, caller and source, with commas.", schema: *string}
        - {name: format, in: query, schema: {enum: [csv, json], default: csv}}
        - *caller
        - *by_source
      responses:
        "200":
          description: Up to 100,000 rows.
          content: {text/csv: {schema: *string}, application/json: {schema: {type: array, items: *object}}}
        default: *problem

  /dashboard:
    get:
      operationId: getDashboard
      summary: The dashboard's page
      tags: *both
      security: []
      responses: {"200": {description: The page., content: {text/html: {schema: *string}}}}
  /dashboard/:
    get:
      operationId: redirectToDashboard
      summary: Redirects to /dashboard
      tags: *both
      security: []
      responses: {"308": {description: Location has the page.}}
  /dashboard/{name}:
    parameters: *named
    get:
      operationId: getDashboardAsset
      summary: One of the dashboard's scripts, styles or images
      tags: *both
      security: []
      responses: {"200": {description: The file., content: {"*/*": {}}}, "404": *problem}
  /v1/identity:
    get:
      operationId: getIdentity
      summary: What the key may do
      tags: *both
      responses:
        "200":
          description: "`postgres` is whether the node has a database."
          content:
            application/json:
              schema:
                type: object
                required: [name, role, client, caller, postgres]
                properties:
                  name: *text
                  role: {enum: [admin, client, gateway, viewer]}
                  client: *text
                  caller: *text
                  postgres: *boolean
        default: *problem

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: An API key or the admin token.}
    proxyKey: {type: apiKey, in: header, name: Sentinel-Key}

  parameters:
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: A repeat within 15 minutes gets the first answer, and is not charged.
      schema: *label
    Dotted:
      name: dotted
      in: query
      description: Named keys as keys.NAME and, in a check, costs as cost.UNIT.
      style: form
      explode: true
      schema: {type: object, propertyNames: {pattern: "^(keys|cost)\\."}, additionalProperties: *string}

  responses:
    Decision:
      description: 200 if it is allowed, and 429 if it is refused.
      headers:
        RateLimit: {schema: *string}
        RateLimit-Policy: {schema: *string}
        Retry-After: {schema: *count}
        Idempotent-Replayed: {schema: *boolean}
      content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
    Problem:
      description: An RFC 9457 problem.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Written:
      description: What changed, and which nodes apply it.
      content:
        application/json:
          schema:
            type: object
            properties:
              version: *figure
              dry_run: *boolean
              nodes:
                type: object
                required: [applied, unconfirmed]
                properties: {applied: &names {type: array, items: *string}, unconfirmed: *names}
              changes: *changes
              name: {type: string, description: "Of a new key, like the fields that follow."}
              role: *role
              client: *text
              caller: *text
              owner: *owner
              key: {type: string, description: A new key's secret.}

  schemas:
    Amount: {type: integer, minimum: 0, maximum: 1000000000000}
    Units: {type: object, additionalProperties: *amount}
    Cost:
      description: A number of requests, or an amount of each unit.
      oneOf: [*amount, *units]
    Source: {enum: [shared, fallback, local, none]}
    Reason: {enum: [over_limit, cost_exceeds_limit, store_unavailable, paused]}
    Problem:
      type: object
      required: [title, status, detail]
      properties: {title: *string, status: *count, detail: *string, field: *string}
    Check:
      type: object
      required: [client]
      additionalProperties: false
      properties:
        client: *string
        key: &key {type: string, maxLength: 512}
        keys: {type: object, maxProperties: 8, additionalProperties: *key}
        cost: {$ref: "#/components/schemas/Cost"}
        plan: *string
        caller: *label
        request_id: *label
        peek: {type: boolean, description: "Decide, but spend nothing."}
        reserve: {type: boolean, description: Give a ticket to settle.}
        wait_ms: *wait
        idempotency_key: *label
    Decision:
      type: object
      required: [allowed, source]
      properties:
        allowed: *boolean
        id: *id
        source: *source
        reason: *reason
        shadow: {type: boolean, description: "It would have been refused, for the reason given."}
        retry_after_ms: *count
        waited_ms: *count
        ticket: *string
        replayed: {type: boolean, description: Only in /v1/checks.}
        limit: *count
        remaining: *count
        reset_ms: *count
        limits:
          type: array
          items:
            type: object
            required: [name, unit, limit, remaining, reset_ms]
            properties:
              {name: *string, unit: *string, concurrent: *boolean, limit: *count, remaining: *count, reset_ms: *count}
    Policy:
      type: object
      required: [limits]
      additionalProperties: false
      properties:
        limits: {type: array, minItems: 1, maxItems: 8, items: {$ref: "#/components/schemas/Limit"}}
        on_outage: &on_outage {enum: [open, closed]}
        outage_fraction: {type: number, exclusiveMinimum: 0, maximum: 1}
        counting: &counting {enum: [shared, local]}
        audit: &audit {enum: [decisions, counts]}
        shadow: *boolean
        plans: &sizes
          type: object
          additionalProperties:
            oneOf:
              - &size {oneOf: [*amount, {const: unlimited}]}
              - {type: object, additionalProperties: *size}
        overrides: *sizes
    Limit:
      type: object
      oneOf: [required: [limit, window], required: [concurrent, lease]]
      additionalProperties: false
      properties:
        name: *string
        limit: *amount
        window: {type: string, description: "A duration such as 1m; or day, week or month."}
        timezone: *string
        concurrent: *amount
        lease: *string
        per: *string
        optional: *boolean
        key_type: {enum: [text, ip]}
        spread: {oneOf: [*count, {const: all}]}
        unit: *string
        algorithm: &algorithm {enum: [sliding, strict, fixed, bucket]}
        burst: *amount
        margin: *string
    ClientSummary:
      type: object
      required: [name, owner, limits]
      properties:
        name: *string
        owner: *owner
        on_outage: *on_outage
        counting: *counting
        audit: *audit
        shadow: *boolean
        domain: &domain {type: object, description: "Only for a domain of Envoy, which has no limits."}
        limits:
          type: array
          items:
            type: object
            properties:
              name: *string
              limit: *count
              concurrent: {type: boolean, description: "If true, the window is the lease."}
              window: *string
              window_ms: *count
              timezone: *string
              unit: *string
              per: *string
              algorithm: *algorithm
              burst: *count
              quota: {type: string, description: The limit in words.}
    Change:
      type: object
      required: [kind, name, action]
      additionalProperties: true
      properties:
        kind: {enum: [client, key, reset]}
        name: *string
        action: {enum: [create, update, delete, reset]}
        before: {}
        after: {}
        version: *count
        at: *time
        node: *string
        author: *string
    Usage:
      type: object
      required: [client, source]
      properties:
        client: *string
        source: *source
        on_outage: *on_outage
        shadow: *boolean
        audit: *audit
        domain: *domain
        limits: {type: array, items: {$ref: "#/components/schemas/Reading"}}
        fullest: {oneOf: [$ref: "#/components/schemas/Reading", type: "null"]}
    Reading:
      type: object
      required: [name, unit, limit, used, remaining, reset_ms]
      properties:
        name: *string
        unit: *string
        per: *string
        concurrent: *boolean
        window: *string
        window_ms: *count
        limit: *figure
        refill: *figure
        used: *figure
        remaining: *figure
        reset_ms: *figure
    Figures:
      type: object
      required: [allowed, denied, in_outage, charged]
      properties:
        at: *time
        caller: *text
        source: *source
        allowed: *count
        denied: *count
        in_outage: *count
        charged: {type: object, additionalProperties: {type: integer}}
    AuditedDecision:
      type: object
      required: [id, at, node, cost, allowed, source, reason]
      properties:
        id: *id
        at: *time
        node: *string
        key: *text
        caller: *text
        request_id: *text
        cost: *units
        allowed: *boolean
        source: *source
        reason: {oneOf: [*reason, type: "null"]}
        waited_ms: *count
        reserved: {oneOf: [*units, type: "null"]}
        settled_at: *text
    Status:
      type: object
      required: [node, mode, redis, cluster, policies, audit]
      additionalProperties: true
      properties:
        node: *string
        version: *string
        ready: *boolean
        mode: {enum: [shared, fallback, local]}
        redis:
          additionalProperties: true
          properties: {connected: *boolean, breaker: {enum: [closed, open, half_open]}, last_error: *text}
        cluster:
          additionalProperties: true
          properties: {live: *count, roster: *count, members: {type: array, items: *object}}
        checks:
          additionalProperties: true
          properties: {allowed: *count, refused: *count, waiting: *count, held: *count, pauses: *count}
        policies: {additionalProperties: true, properties: {version: *count}}
        audit: {additionalProperties: true, properties: {enabled: *boolean, pending: *count}}
