"""A seeded campaign of faults against a whole gateway. It needs Linux, for `/proc` and `prlimit`."""

from tests.support.campaign.running import CampaignReport, run_campaign

__all__ = ["CampaignReport", "run_campaign"]
