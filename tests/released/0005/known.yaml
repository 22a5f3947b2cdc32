changed:
  profile: profiles/changed.json
usual:
  profile: profiles/usual.json
