from support.site import dns_lookups, other_site, site  # noqa: F401 (fixtures)
