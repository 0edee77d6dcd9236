-- For wrk: POSTs the lines of a file in turn. The arguments are the file and the key.
local requests, sent, threads = {}, 0, {}
unranked, degraded = 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local headers = { ["Authorization"] = "Bearer " .. args[2], ["Content-Type"] = "application/json" }
  for body in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", nil, headers, body))
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status, _, body)
  if status ~= 200 or not body:find('"model_version":"', 1, true) then unranked = unranked + 1 end
  if body:find('"degraded"', 1, true) then degraded = degraded + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout + threads[1]:get("unranked")
  print(latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, summary.requests / summary.duration * 1e6,
    summary.requests, failed, threads[1]:get("degraded"))
end
