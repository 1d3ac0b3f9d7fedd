"""An installed service that would run with other variables than this shell gives."""

from collections.abc import Iterator

from madang.config.loading.loader import load_config
from madang.config.report import ConfigError
from madang.config.snapshot import Config
from madang.findings import Finding
from madang.ops.service.control import find_manager
from madang.ops.service.manager import user_folder
from madang.ops.service.variables import OF_THE_LOGIN, service_variables

_FIX = "Run `madang gateway install` again from this shell."


def check_service(config: Config) -> Iterator[Finding]:
    manager = find_manager(config.home, config.env)
    if not manager or not manager.file.exists():
        return
    try:
        seen = load_config(config.home, {"HOME": str(user_folder(config.env)), **manager.variables()}).env
    except ConfigError as error:
        yield Finding("service.variables", "error", f"The service cannot load the config: {error.errors[0]}", _FIX)
        return
    wanted = service_variables(config, config.env)
    lacking = [
        name
        for name, value in (wanted.process | wanted.dotenv).items()
        if seen.get(name) != value and name not in wanted.spare and not OF_THE_LOGIN.fullmatch(name)
    ]
    if lacking:
        message = f"The installed service lacks this shell's {', '.join(lacking)}, so it runs with other settings."
        yield Finding("service.variables", "warning", message, _FIX)
