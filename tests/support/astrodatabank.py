"""Builds synthetic entries in Astro-Databank's XML format."""


def build_event(code="Relationship : Marriage", year=1950, month=6, day=17, calendar="g"):
    date = f'<sbdate ccalendar="{calendar}" iyear="{year}" imonth="{month:02}" iday="{day:02}"/>'
    return f'<event sevcode="{code}" evn_id="{len(code)}"><event_data>{date}</event_data></event>'


def build_entry(entry_id, jd=2423900.291667, rating="AA", category="Vocation : Law : Attorney", events="", **overrides):
    fields = {"time": "", "place": 'slati="45n1133" slong="74w0"', "kind": "Public Figure"} | overrides
    research = (
        f'<research_data><categories><category cat_id="{len(category)}">{category}</category></categories>'
        f"<events>{events}</events></research_data>"
        if category
        else ""
    )
    return f"""<adb_entry adb_id="{entry_id}">
  <public_data><name>Entrée &amp; {entry_id}</name><gender csex="f">F</gender><roddenrating>{rating}</roddenrating>
    <datatype sdatatype="{fields["kind"]}"/>
    <bdata><sbtime jd_ut="{jd}" {fields["time"]}>12:00</sbtime><place {fields["place"]}>Somewhere</place>
      <bdata_alt><sbtime jd_ut="2400000.5">00:00</sbtime></bdata_alt></bdata>
  </public_data><text_data/>{research}
</adb_entry>
"""


def build_export(*entries, doctype=""):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n{doctype}<astrodatabank_export export_format="160715">\n'
        f"{''.join(entries)}<adb_entry_count count='{len(entries)}'/></astrodatabank_export>\n"
    ).encode()
