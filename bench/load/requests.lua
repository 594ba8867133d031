-- wrk script. Arguments: KIND NONCE TOKEN [name=value ...].
-- wrk shares the cores with the servers, so each request is one concatenation of prepared parts:
-- every varying field has a fixed width, and there is no response() hook.

local nonce, token, options
local weyl = 0

-- An odd step visits every 32-bit value once, out of order, so ids land all over an index as UUIDs do.
local function fresh_id()
  weyl = (weyl + 2654435769) % 4294967296
  return bit.tohex(weyl) .. nonce
end

local function account_picker()
  local names = {}
  for name in io.lines(options.accounts) do names[#names + 1] = name end
  return function() return names[math.random(#names)] end
end

-- Everything after the path, up to but without the blank line.
local function headers(length)
  local text = " HTTP/1.1\r\nHost: " .. wrk.host .. ":" .. wrk.port .. "\r\nAuthorization: Bearer " .. token .. "\r\n"
  return length and text .. "Content-Type: application/json\r\nContent-Length: " .. length .. "\r\n" or text
end

local kinds = {}

function kinds.call()
  local open, close = '{"model":"bench","id":"', '","input":"' .. options.padding .. '"}'
  local head = "POST " .. options.path .. headers(#open + #fresh_id() + #close) .. "Idempotency-Key: "
  local middle = "\r\n\r\n" .. open
  if options.key then
    local id = ("0"):rep(#fresh_id())
    local same = head .. options.key .. middle .. id .. close
    return function() return same end
  end
  if options.accounts then
    local account = account_picker()
    return function()
      local id = fresh_id()
      return head .. id .. "\r\nAtmost-Account: " .. account() .. middle .. id .. close
    end
  end
  return function()
    local id = fresh_id()
    return head .. id .. middle .. id .. close
  end
end

function kinds.spend()
  local account, body = account_picker(), '{"amount":"1"}'
  local tail = headers(#body) .. "\r\n" .. body
  return function() return "PUT /v1/accounts/" .. account() .. "/spends/" .. fresh_id() .. tail end
end

function kinds.batch()
  local account, size, items = account_picker(), tonumber(options.size), {}
  return function()
    for i = 1, size do
      items[i] = '{"method":"PUT","path":"/v1/accounts/' .. account() .. "/spends/" .. fresh_id()
        .. '","body":{"amount":"1"}}'
    end
    local body = '{"requests":[' .. table.concat(items, ",") .. "]}"
    return "POST /v1/batch" .. headers(#body) .. "\r\n" .. body
  end
end

function kinds.get()
  local same = "GET " .. options.path .. headers() .. "\r\n"
  return function() return same end
end

local build

function init(args)
  nonce, token, options = args[2], args[3], {}
  for i = 4, #args do
    local name, value = args[i]:match("^(%w+)=(.*)$")
    options[name] = value
  end
  -- A different start for each run, or its ids would all sit next to those of the last.
  weyl = tonumber(nonce:sub(1, 8), 16)
  math.randomseed(weyl)
  build = kinds[args[1]]()
end

function request()
  return build()
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"replies":%d,"micros":%d,"p50":%d,"p99":%d,"refused":%d,"socket_errors":%d}\n',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
