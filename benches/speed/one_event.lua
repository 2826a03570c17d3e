-- For wrk: each request is half of a new pair. With the argument GET it is built all the same, and its body left out,
-- so that the client, which shares the cores, costs the same in both measurements.
local method, count = "POST", 0

function init(arguments)
  method = arguments[1]
end

function request()
  count = count + 1
  local half = count % 2 == 0 and '"score":0.25,"country":"C1"' or '"outcome":0'
  local body = string.format('{"id":"tx-%d","model":"fraud0",%s}', math.floor(count / 2), half)
  return wrk.format(method, nil, {}, method == "POST" and body or nil)
end

function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
