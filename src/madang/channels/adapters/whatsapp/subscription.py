"""Meta delivers messages only to an app that is subscribed to the number's business account."""

from madang.channels.adapters.whatsapp.api import GraphApi
from madang.channels.contract import DeliveryError

_SECONDS = 10


async def subscribe(graph: GraphApi, number_id: str) -> None:
    """Unless it is subscribed: a second subscription would drop the account's own callback address."""
    number = await graph("GET", number_id, params={"fields": "health_status"}, seconds=_SECONDS)
    ids = {each.get("entity_type"): each.get("id") for each in number.get("health_status", {}).get("entities", ())}
    if not ids.get("WABA"):
        raise DeliveryError("Meta did not name the number's business account.", permanent=True)
    path = f"{ids['WABA']}/subscribed_apps"
    apps = (await graph("GET", path, seconds=_SECONDS)).get("data", ())
    if ids.get("APP") not in [app.get("whatsapp_business_api_data", {}).get("id") for app in apps]:
        await graph("POST", path, seconds=_SECONDS)
