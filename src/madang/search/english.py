"""What a stemmer does not know about English: the words that say nothing, and the irregular forms."""

_STOP_WORDS = """
a about above after again against all also am an and any are as at be because been before being below between both but
by can could did do does doing done down during each either few for from further had has have having he her here hers
herself him himself his how i if in into is it its itself just me might more most must my myself no nor not of off on
once only or other our ours ourselves out over own same shall she should so some such than that the their theirs them
themselves then there these they this those through to too under until up us very was we were what when where which
while who whom whose why will with would you your yours yourself yourselves
"""

# The base form comes first. Forms that are also common words of their own (left, rose, lay, bit) are left out.
_IRREGULAR = """
become/became begin/began/begun bend/bent bite/bitten blow/blew/blown break/broke/broken bring/brought build/built
burn/burnt buy/bought catch/caught choose/chose/chosen come/came deal/dealt dig/dug draw/drew/drawn dream/dreamt
drink/drank/drunk drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found
fly/flew/flown forget/forgot/forgotten forgive/forgave/forgiven freeze/froze/frozen get/got/gotten give/gave/given
go/went/gone/goes grow/grew/grown hang/hung hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led
learn/learnt lend/lent lose/lost make/made mean/meant meet/met overcome/overcame pay/paid ride/rode/ridden ring/rang
run/ran say/said see/saw/seen seek/sought sell/sold send/sent shake/shook/shaken shoot/shot show/shown sing/sang/sung
sink/sank/sunk sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen stick/stuck
strike/struck swim/swam/swum take/took/taken teach/taught tear/tore/torn tell/told think/thought throw/threw/thrown
understand/understood wake/woke/woken wear/wore/worn win/won write/wrote/written
child/children foot/feet knife/knives man/men mouse/mice person/people shelf/shelves tooth/teeth wife/wives woman/women
"""

STOP_WORDS = frozenset(_STOP_WORDS.split())
BASE_FORMS = {form: forms.partition("/")[0] for forms in _IRREGULAR.split() for form in forms.split("/")[1:]}
