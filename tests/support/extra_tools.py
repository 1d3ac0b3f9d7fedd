def add_tools(services, source):
    """Give each run the tools of `source(run)`, after the gateway's own."""
    own = services.extensions.tools

    async def with_more(run):
        return [*await own(run), *await source(run)]

    services.extensions.tools = with_more
