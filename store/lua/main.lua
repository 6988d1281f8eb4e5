-- The node has answered its callers by now, so a late call must leave no trace.
if now > deadline then
  return {heading(LATE)}
end
return ({check, settle, sync, errands})[operation]()
