from madang.testing.channels.contract import ChannelContract
from madang.testing.channels.slack import FakeSlack, FakeSlackOverHttp


class TestSlackBySocket(ChannelContract):
    make_service = FakeSlack


class TestSlackByHttp(ChannelContract):
    make_service = FakeSlackOverHttp
