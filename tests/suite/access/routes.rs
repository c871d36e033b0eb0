//! Every route, with whom it is for and a request that it accepts.

/// Each line has:
///
/// 1. Who may: `anybody`; a `person` who is signed in; a `reader`, who is any member or a token with `read`;
///    a `watcher`, who is a reader or the team's token; the `team` that owns the thing; an `admin`; an `agent`;
///    an `enroller`; a `linker`, who is a connector; the `maker` of the thing, from whom others cannot tell it
///    from none; or the `operator`, who is an admin of the first organisation.
///    A `payer` is a reader who may see costs, and the `asker` whoever asked the what-if. Here both are admins.
///    Admins may do all that the others may.
/// 2. The status that they get.
/// 3. `+` if the audit log must then have a new entry, and else `-`.
/// 4. The method and the route as the router has it.
/// 5. What to put for its parameter, its query, and its body or form. `<price>` and the like are the id of one
///    that is made for the purpose.
pub const ROUTES: &str = r#"
anybody  200 - GET    /healthz
anybody  200 - GET    /readyz
anybody  200 - GET    /api/v1/openapi.json
anybody  200 - GET    /api/docs
anybody  404 - *      /api/{*rest} v0
reader   200 - GET    /metrics
agent    200 - POST   /api/v1/ingest <batch>
admin    200 - GET    /api/v1/history
admin    200 - POST   /api/v1/history <batch>
admin    200 - POST   /api/v1/history/coverage {"from":"2026-01-01T00:00:00Z","to":"2026-01-02T00:00:00Z","devices":["a"]}
enroller 201 + POST   /api/v1/enrolments {"host_id":"<new>","host_name":"h"}
admin    200 - GET    /api/v1/enrolments
reader   200 - GET    /api/v1/fleet ?by=device&metrics=all
reader   200 - GET    /api/v1/fleet/hours
reader   200 - GET    /api/v1/fleet/funnel
reader   200 - GET    /api/v1/fleet/series ?metrics=total_cost&by=workload
reader   200 - GET    /api/v1/fleet/facets
reader   200 - GET    /api/v1/fleet/map ?metric=total_cost
reader   200 - GET    /api/v1/tags ?q=a
reader   200 - GET    /api/v1/metrics
reader   200 - GET    /api/v1/clusters
linker   200 - PUT    /api/v1/clusters/{name} west {"system":"slurm","instance":"a","nodes":[],"jobs":[]}
admin    204 + DELETE /api/v1/clusters/{name} <cluster>
reader   200 - GET    /api/v1/jobs
reader   200 - GET    /api/v1/workloads
reader   200 - GET    /api/v1/workloads/{id} <workload>
reader   200 - GET    /api/v1/workloads/{id}/profiles <workload>
reader   200 - POST   /api/v1/sharing/predict {"model":"m","workloads":[{"workload":<workload>},{"profile":"vision/a"}]}
reader   200 - GET    /api/v1/sharing/proposals
reader   200 - GET    /api/v1/sharing/profiles
team     200 + PUT    /api/v1/sharing/profiles/probe <probe>
team     200 + PUT    /api/v1/sharing/profiles/ncu ?profile=vision/a&model=m <export>
team     204 + DELETE /api/v1/sharing/profiles/{id} <profile>
reader   200 - GET    /api/v1/hosts
reader   200 - GET    /api/v1/hosts/{id} id-gpu-01
admin    200 + PATCH  /api/v1/hosts/{id} id-gpu-01 {"life":"permanent"}
reader   200 - GET    /api/v1/xids
reader   200 - GET    /api/v1/installation
admin    200 - GET    /api/v1/prices
admin    201 + POST   /api/v1/prices {"model":"other","per_gpu_hour":1}
admin    204 + DELETE /api/v1/prices/{id} <price>
admin    200 - GET    /api/v1/commitments
admin    201 + POST   /api/v1/commitments {"model":"<new>","gpus":1,"per_gpu_hour":1,"from":"2020-01-01T00:00:00Z","to":"2020-02-01T00:00:00Z"}
admin    204 + DELETE /api/v1/commitments/{id} <commitment>
payer    200 - GET    /api/v1/costs/statement ?by=rack
payer    200 - GET    /api/v1/costs/gaps
reader   200 - GET    /api/v1/costs/calculator
reader   200 - GET    /api/v1/costs/settings
admin    200 + PATCH  /api/v1/costs/settings {"borrow_discount_percent":5}
reader   200 - GET    /api/v1/costs/closed-months
admin    200 + PUT    /api/v1/costs/closed-months/{month} <open_month>
admin    204 + DELETE /api/v1/costs/closed-months/{month} <closed_month>
payer    200 - GET    /api/v1/budgets
admin    200 + PUT    /api/v1/budgets/{team} vision {"monthly":500}
admin    204 + DELETE /api/v1/budgets/{team} <budget>
admin    200 + POST   /api/v1/imports/{kind} team-rules ?apply=true <rules_file>
reader   200 - GET    /api/v1/traces
admin    204 + DELETE /api/v1/traces/{id} <trace>
reader   202 - POST   /api/v1/what-ifs <question>
reader   200 - GET    /api/v1/what-ifs
reader   200 - GET    /api/v1/what-ifs/{id} <what_if>
asker    200 - DELETE /api/v1/what-ifs/{id} <what_if>
admin    200 + POST   /api/v1/what-ifs/{id}/quotas <what_if> ?apply=true
reader   200 - POST   /api/v1/mcp {"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"workloads"}}
admin    200 - GET    /api/v1/carbon-factors
admin    200 + PUT    /api/v1/carbon-factors {"pue":1.2,"grams_per_kwh":100}
admin    204 + DELETE /api/v1/carbon-factors/{id} <factor>
admin    200 - GET    /api/v1/team-rules
admin    201 + POST   /api/v1/team-rules {"key":"user","value":"<new>","team":"t"}
admin    200 - POST   /api/v1/team-rules/preview {"key":"user","value":"u","team":"t"}
admin    204 + DELETE /api/v1/team-rules/{id} <team_rule>
watcher  200 - GET    /api/v1/allocations
team     201 - POST   /api/v1/allocations {"team":"vision","class":"elastic","gpus_per_host":1,"lease_seconds":3600}
team     200 - POST   /api/v1/allocations/dry-run {"team":"vision","class":"elastic","gpus_per_host":1}
watcher  200 - GET    /api/v1/allocations/{id} <allocation>
team     200 - DELETE /api/v1/allocations/{id} <allocation>
team     200 - POST   /api/v1/allocations/{id}/renew <allocation>
team     200 - POST   /api/v1/allocations/{id}/confirm <allocation>
team     200 - POST   /api/v1/allocations/{id}/throughput <allocation> {"per_second":1}
team     409 - POST   /api/v1/allocations/{id}/extend <allocation>
watcher  200 - GET    /api/v1/teams
watcher  200 - GET    /api/v1/teams/{name} vision
admin    200 + PUT    /api/v1/teams/{name} vision {"weight":2}
admin    204 + DELETE /api/v1/teams/{name} <team>
watcher  200 - GET    /api/v1/pools
watcher  200 - GET    /api/v1/cordons
admin    201 + POST   /api/v1/cordons {"host":"id-gpu-01"}
admin    204 + DELETE /api/v1/cordons/{id} <cordon>
watcher  200 - GET    /api/v1/scheduler/settings
admin    200 + PUT    /api/v1/scheduler/settings {"max_evictions":7}
watcher  200 - GET    /api/v1/scheduler/events
reader   200 - GET    /api/v1/scheduler/demand
reader   200 - GET    /api/v1/scheduler/timeline ?cluster=east&model=NVIDIA+H100+80GB+HBM3
reader   200 - GET    /api/v1/findings
reader   200 - GET    /api/v1/findings/{id} <finding>
team     200 + PATCH  /api/v1/findings/{id} <finding> {"acknowledged":true}
reader   200 - GET    /api/v1/findings/{id}/evidence <finding>
reader   200 - GET    /api/v1/rules
admin    200 + PUT    /api/v1/rules/{name} stalled {"enabled":false}
admin    200 - POST   /api/v1/rules/{name}/preview stalled {}
reader   200 - GET    /api/v1/mutes
admin    201 + POST   /api/v1/mutes {"tags":{"a":"b"},"reason":"r"}
admin    204 + DELETE /api/v1/mutes/{id} <mute>
reader   200 - GET    /api/v1/policies
admin    200 + PATCH  /api/v1/policies {"bad_gpus":{"mode":"off"}}
reader   200 - GET    /api/v1/actions
admin    200 + POST   /api/v1/actions/{id}/undo <action>
reader   200 - GET    /api/v1/recovered
admin    200 - GET    /api/v1/destinations
admin    201 + POST   /api/v1/destinations {"name":"d","kind":"webhook","url":"<receiver>"}
admin    204 + DELETE /api/v1/destinations/{id} <destination>
admin    200 - POST   /api/v1/destinations/{id}/test <destination>
admin    200 - GET    /api/v1/messages
admin    200 - GET    /api/v1/tokens
admin    201 + POST   /api/v1/tokens {"name":"t","scopes":["read"]}
admin    204 + DELETE /api/v1/tokens/{id} <token>
admin    200 - GET    /api/v1/members
admin    200 + PUT    /api/v1/members/{id} <member> {"role":"member"}
admin    204 + DELETE /api/v1/members/{id} <member>
admin    200 - GET    /api/v1/invitations
admin    201 + POST   /api/v1/invitations {"email":"<new>@example.com","role":"viewer"}
admin    204 + DELETE /api/v1/invitations/{id} <invitation>
admin    200 - GET    /api/v1/group-rules
admin    200 + PUT    /api/v1/group-rules {"group":"g","role":"viewer"}
admin    204 + DELETE /api/v1/group-rules/{id} <group_rule>
admin    200 - GET    /api/v1/organisation
admin    200 + PATCH  /api/v1/organisation {}
admin    422 - DELETE /api/v1/organisation ?name=wrong
admin    200 + GET    /api/v1/organisation/export
admin    200 - GET    /api/v1/audit
admin    200 - GET    /api/v1/status

anybody  200 - GET    /static/{name} base.css
anybody  200 - GET    /sign-in
anybody  422 - POST   /sign-in email=wrong&password=wrong
anybody  404 - GET    /sign-in/sso
anybody  404 - GET    /sign-in/callback
anybody  403 - GET    /setup ?key=wrong
anybody  403 - POST   /setup key=wrong
anybody  403 - GET    /sign-up
anybody  403 - POST   /sign-up organisation=o
anybody  403 - GET    /invitation ?key=wrong
anybody  403 - POST   /invitation key=wrong
anybody  403 - GET    /demo ?key=wrong
anybody  404 - GET    /extend ?key=wrong
anybody  404 - POST   /extend key=wrong
person   303 - GET    /welcome
person   404 - POST   /switch id=999
operator 303 - POST   /organisations organisation=<new>
reader   200 - GET    /
reader   200 - GET    /hosts/add
admin    200 + POST   /hosts/add
reader   204 - GET    /hosts/first
reader   200 - GET    /fleet ?by=host&graph=total_cost&sort=idle_cost&panel=host:id-gpu-01
reader   200 - GET    /fleet/export.csv ?sort=total_cost
reader   303 - POST   /fleet/columns column=idle_cost
reader   303 - POST   /fleet/graphs graph=total_cost
reader   200 - GET    /fleet/facets
reader   200 - GET    /fleet/installation
reader   200 - GET    /fleet/map ?colour=total_cost
reader   200 - GET    /fleet/suggestions ?q=a
reader   200 - GET    /workloads
reader   200 - GET    /workloads/queues
admin    303 + POST   /workloads/queues/delete id=<cluster>
reader   200 - GET    /workloads/sharing
reader   200 - GET    /workloads/sharing/profile ?profile=vision/a&model=m&workload=<workload>
team     303 + POST   /workloads/sharing/profile ?profile=vision/a&model=m <export>
team     303 + POST   /workloads/sharing/delete id=<profile>
reader   200 - GET    /workloads/{number} <workload>
reader   200 - GET    /recommendations
reader   200 - GET    /recommendations/{id} <finding>
team     303 + POST   /recommendations/{id} <finding> acknowledged=false
reader   200 - GET    /recommendations/actions
admin    303 + POST   /recommendations/actions policy=bad_gpus&mode=off&clean=1h&repeat_faults=3&breaker_percent=9
admin    303 + POST   /recommendations/undo id=<action>
reader   200 - GET    /recommendations/rules
reader   200 - GET    /recommendations/rules/{name} stalled
admin    303 + POST   /recommendations/rules/{name} stalled do=reset
reader   200 - GET    /recommendations/mutes
admin    303 + POST   /recommendations/mutes tags=a:b&reason=r
admin    303 + POST   /recommendations/mutes/delete id=<mute>
reader   200 - GET    /scheduler
reader   200 - GET    /scheduler/ask
team     303 - POST   /scheduler/ask team=vision&class=elastic&save=yes
reader   200 - GET    /scheduler/allocations/{id} <allocation>
team     303 - POST   /scheduler/release id=<allocation>
team     409 - POST   /scheduler/extend id=<allocation>
reader   200 - GET    /scheduler/quotas
admin    303 + POST   /scheduler/quotas name=vision&weight=3
admin    303 + POST   /scheduler/quotas/delete id=<team>
admin    303 + POST   /scheduler/settings max_evictions=8
reader   200 - GET    /scheduler/cordons
admin    303 + POST   /scheduler/cordons host=id-gpu-01
admin    303 + POST   /scheduler/cordons/lift id=<cordon>
payer    200 - GET    /costs ?by=rack
payer    200 - GET    /costs/export
payer    200 - GET    /costs/report
admin    303 + POST   /costs/close month=<open_month>
admin    303 + POST   /costs/reopen month=<closed_month>
payer    200 - GET    /costs/budgets
admin    303 + POST   /costs/budgets team=speech&monthly=500
admin    303 + POST   /costs/budgets/delete id=<budget>
reader   200 - GET    /costs/what-if
reader   303 - POST   /costs/what-if <question>
reader   200 - GET    /costs/what-if/{id} <what_if>
asker    303 - POST   /costs/what-if/cancel id=<what_if>
admin    303 + POST   /costs/what-if/quotas id=<what_if>
reader   303 - GET    /settings
admin    200 - GET    /settings/costs
admin    303 + POST   /settings/costs borrow_discount_percent=6
admin    303 + POST   /settings/commitments model=<new>&gpus=1&per_gpu_hour=1&from=2020-01-01&to=2020-01-31
admin    303 + POST   /settings/commitments/delete id=<commitment>
admin    200 - GET    /settings/import
admin    200 + POST   /settings/import ?kind=team-rules&apply=true <rules_file>
admin    303 + POST   /settings/import/delete id=<trace>
admin    200 - GET    /settings/prices
admin    303 + POST   /settings/prices model=other&per_gpu_hour=1
admin    303 + POST   /settings/prices/delete id=<price>
admin    200 - GET    /settings/teams
admin    303 + POST   /settings/teams value=<new>&team=t&save=yes
admin    303 + POST   /settings/teams/delete id=<team_rule>
admin    200 - GET    /settings/hosts
admin    303 + POST   /settings/hosts id=id-gpu-01&life=permanent
admin    200 - GET    /settings/carbon
admin    303 + POST   /settings/carbon pue=1.3&grams_per_kwh=100
admin    303 + POST   /settings/carbon/delete id=<factor>
admin    200 - GET    /settings/notifications
admin    303 + POST   /settings/notifications name=d&kind=slack&to=<receiver>
admin    200 - POST   /settings/notifications/test id=<destination>
admin    303 + POST   /settings/notifications/delete id=<destination>
reader   200 - GET    /settings/tokens
reader   200 + POST   /settings/tokens name=t&read=on&days=7
maker    303 + POST   /settings/tokens/revoke id=<token>
admin    200 - GET    /settings/members
admin    200 + POST   /settings/members email=<new>@example.com&role=viewer
admin    303 + POST   /settings/members/change id=<member>&role=member
admin    303 + POST   /settings/members/remove id=<member>
admin    303 + POST   /settings/members/withdraw id=<invitation>
admin    200 - GET    /settings/groups
admin    303 + POST   /settings/groups group=g&role=viewer
admin    303 + POST   /settings/groups/delete id=<group_rule>
admin    200 - GET    /settings/audit
admin    200 - GET    /settings/organisation
admin    422 - POST   /settings/organisation name=
admin    200 + POST   /settings/organisation/export
admin    422 - POST   /settings/organisation/delete name=wrong
admin    200 - GET    /settings/status
reader   200 - GET    /settings/account
reader   422 - POST   /settings/account current=wrong&new=short
person   303 - POST   /settings/account/end
anybody  303 - POST   /sign-out
"#;
