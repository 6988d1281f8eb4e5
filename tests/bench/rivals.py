"""The limiters that Sentinel is measured against.

Each is given every advantage that keeps it a limiter: no keys, no log and the shortest answer. The
best number of workers depends on the workload, so each runs with one, and with one for each core.
"""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
from contender import Contender, Settings, family, reach, verify
from workloads import LIMIT

from harness import ROOT, Client, HAProxy, Redis, Service

SOURCES = Path(__file__).parent / "peers"

# A count past the limit is of refusals, which rate-limiter-flexible does not take back.
SUM_OF_VALUES = """
local sum = 0
for _, key in ipairs(redis.call("KEYS", "*")) do
    sum = sum + math.min(redis.call("GET", key), ARGV[1])
end
return sum
"""


class Nginx(Service):
    def __init__(self, workers: int, main: str, http: str, server: str) -> None:
        super().__init__("nginx")
        kinds = "client_body", "fastcgi", "proxy", "scgi", "uwsgi"
        self.write(
            "nginx.conf",
            f"""{main}
            daemon off; pid nginx.pid; worker_processes {workers};
            events {{ worker_connections 12000; }}
            http {{
                access_log off; server_tokens off; keepalive_requests 1000000000;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                {http}
                server {{ listen {self.address} reuseport backlog=4096; {server} }}
            }}""",
        )

    def command(self) -> list[str]:
        return ["nginx", "-p", str(self.directory), "-c", "nginx.conf", "-e", "stderr"]


class NodeJs(Service):
    def __init__(self, **settings: object) -> None:
        super().__init__("nodejs")
        self.settings = settings | self.address._asdict()
        self.env = {"NODE_PATH": str(self._install()), "NODE_ENV": "production"}

    @staticmethod
    def _install() -> Path:
        folder = ROOT / "build/npm"
        wanted, installed = SOURCES / "package.json", folder / "installed.json"
        if not installed.exists() or installed.read_text() != wanted.read_text():
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(wanted, folder)
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options], cwd=folder, stdout=sys.stderr, check=True)
            shutil.copy(wanted, installed)
        return folder / "node_modules"

    def command(self) -> list[str]:
        return ["node", str(SOURCES / "flexible.js"), json.dumps(self.settings)]


class RedisRival(Contender):
    """Keeps each count as a number under a key of its own."""

    server: Service

    def __init__(self, stack: contextlib.ExitStack, settings: Settings) -> None:
        super().__init__(settings)
        self.redis = stack.enter_context(Redis())
        self.redis_address = reach(stack, settings, self.redis)

    def processes(self) -> dict[str, list[psutil.Process]]:
        return {"server": family(self.server), "redis": family(self.redis)}

    def verify_run(self) -> None:
        job = self.settings.job
        counted = self.redis.client.eval(SUM_OF_VALUES, 0, job.limit)
        verify("Redis counted", counted, self.admitted * job.limit_count)


class NginxLua(RedisRival):
    def __init__(self, stack: contextlib.ExitStack, settings: Settings, workers: int) -> None:
        super().__init__(stack, settings)
        sha = self.redis.client.script_load((SOURCES / "sliding_window.lua").read_text())
        host, port = self.redis_address
        windows_ms = ", ".join(str(window_s * 1000) for window_s in settings.windows_s)
        main = """load_module /usr/lib/nginx/modules/ndk_http_module.so;
                  load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;"""
        http = f"""init_by_lua_block {{
            package.loaded.check = dofile("{SOURCES}/nginx_check.lua")({{
                host = "{host}", port = {port}, sha = "{sha}", pool_size = {settings.pool_size},
                limit = {settings.job.limit}, windows_ms = {{{windows_ms}}}}})
        }}"""
        server = "location = /check { content_by_lua_block { package.loaded.check() } }"
        self.server = stack.enter_context(Nginx(workers, main, http, server))
        self.address = self.server.address


class Flexible(RedisRival):
    def __init__(self, stack: contextlib.ExitStack, settings: Settings, workers: int) -> None:
        super().__init__(stack, settings)
        url, limit = Redis.url_via(self.redis_address), settings.job.limit
        self.server = stack.enter_context(
            NodeJs(redis=url, limit=limit, windows_s=settings.windows_s, workers=workers)
        )
        self.address = self.server.address


class LimitReq(Contender):
    """It shows no counts, so a tight copy of its rule proves that the rule is applied."""

    def __init__(self, stack: contextlib.ExitStack, settings: Settings, workers: int) -> None:
        super().__init__(settings)
        http = server = ""
        for name, rate, burst in ("check", "10000000r/s", LIMIT), ("tight", "1r/m", 1):
            http += f"limit_req_zone $arg_key zone={name}:64m rate={rate};"
            # `return` would answer before limit_req runs; empty_gif is the cheapest thing after.
            server += f"location = /{name} {{ limit_req zone={name} burst={burst} nodelay;"
            server += "limit_req_status 429; empty_gif; }"
        self.server = stack.enter_context(Nginx(workers, "", http, server))
        self.address = self.server.address

    def processes(self) -> dict[str, list[psutil.Process]]:
        return {"server": family(self.server)}

    def verify_end(self) -> None:
        with contextlib.closing(Client(self.address)) as client:
            statuses = [client.get("/tight?key=k").status for _ in range(3)]
        if statuses != [200, 200, 429]:
            raise SystemExit(f"bench: limit_req does not limit: {statuses}")


class StickTable(Contender):
    def __init__(self, stack: contextlib.ExitStack, settings: Settings, workers: int) -> None:
        super().__init__(settings)
        window = f"{settings.window_s}s"
        rules = [
            f"stick-table type string len 16 size 1m expire {window} store http_req_rate({window})",
            "http-request track-sc0 url_param(key)",
            f"http-request return status 429 if {{ sc_http_req_rate(0) gt {LIMIT} }}",
            "http-request return status 200",
        ]
        options = [f"nbthread {workers}", "stats socket unix@stats"]
        self.server = stack.enter_context(HAProxy(rules, options))
        self.address = self.server.address

    def processes(self) -> dict[str, list[psutil.Process]]:
        return {"server": family(self.server)}

    def verify_end(self) -> None:
        with socket.socket(socket.AF_UNIX) as stats:
            stats.connect(str(self.server.directory / "stats"))
            stats.sendall(b"show table checks\n")
            counts = re.findall(r"http_req_rate\(\d+\)=(\d+)", stats.makefile().read())
        verify("the stick table holds", sum(map(int, counts)), self.admitted)
