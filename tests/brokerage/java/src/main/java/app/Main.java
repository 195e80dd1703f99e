package app;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.*;

/** One thread answers every request, so nothing needs a lock. */
public final class Main {
    record Event(String id, String key, JsonObject data) {}

    record Account(JsonObject opened, List<JsonObject> history, Map<String, JsonObject> keys) {}

    record Reply(int status, Object body) {}

    static final Gson JSON = new GsonBuilder().serializeNulls().create();
    static final DateTimeFormatter TIME =
            DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ss.SSSSSS'Z'").withZone(ZoneOffset.UTC);
    static final Map<String, Account> accounts = new HashMap<>();
    static final Journal journal = new Journal();

    public static void main(String[] arguments) throws Exception {
        for (String line : journal.open()) take(line);
        HttpServer server = HttpServer.create(new InetSocketAddress(Integer.parseInt(System.getenv("PORT"))), 64);
        server.createContext("/", Main::serve);
        server.start();
    }

    static void take(String line) {
        JsonObject event = JSON.fromJson(line, JsonObject.class), data = event.getAsJsonObject("data");
        var fresh = new Account(data, new ArrayList<>(), new HashMap<>());
        Account account = accounts.putIfAbsent(event.get("id").getAsString(), fresh);
        if (account == null) return;
        account.history.add(data);
        if (!event.get("key").isJsonNull()) account.keys.put(event.get("key").getAsString(), data);
    }

    static void keep(Event event) throws Exception {
        String line = JSON.toJson(event);
        journal.append(line);
        take(line);
    }

    static void serve(HttpExchange exchange) throws IOException {
        Reply reply;
        try {
            reply = answer(exchange.getRequestURI().getPath().split("/"), new Input(exchange));
        } catch (RuntimeException error) {
            Refusal refusal = error instanceof Refusal known ? known : Refusal.invalid();
            reply = new Reply(refusal.status, Map.of("code", refusal.code, "message", refusal.code));
        } catch (Exception error) {
            throw new IOException(error);
        }
        byte[] body = JSON.toJson(reply.body).getBytes(StandardCharsets.UTF_8);
        exchange.getResponseHeaders().set("Content-Type", "application/json");
        exchange.sendResponseHeaders(reply.status, body.length);
        exchange.getResponseBody().write(body);
        exchange.close();
    }

    static Reply answer(String[] path, Input input) throws Exception {
        if (path[1].equals("health")) return new Reply(200, Map.of("status", "ok"));
        if (path.length == 2) {
            String id = UUID.randomUUID().toString(), name = Input.text(input.body(), "name", "(?s).{1,100}");
            var opened = Map.of("id", id, "name", name, "cash", "0.00", "created_at", TIME.format(Instant.now()));
            keep(new Event(id, null, JSON.toJsonTree(opened).getAsJsonObject()));
            return new Reply(201, opened);
        }
        Account account = accounts.get(path[2]);
        if (account == null) throw new Refusal(404, "account_not_found");
        if (path.length == 3) {
            JsonObject shown = account.opened.deepCopy();
            shown.addProperty("cash", Portfolio.replay(account.history, Instant.MAX).cash.toPlainString());
            return new Reply(200, shown);
        }
        if (path[3].equals("portfolio")) {
            Instant until = OffsetDateTime.parse(input.query("as_of", "9999-01-01T00:00:00Z")).toInstant();
            return new Reply(200, Portfolio.replay(account.history, until).shown());
        }
        if (path[3].equals("transactions")) return page(account.history, input);
        return book(path[2], account, input.asked(path[3]), input.key());
    }

    static Reply page(List<JsonObject> history, Input input) {
        int after = Input.within(input.query("after", "0"), 0, 1_000_000_000);
        int limit = Input.within(input.query("limit", "20"), 1, 100);
        Map<String, Object> page = new HashMap<>();
        page.put("items", history.stream().skip(after).limit(limit).toList());
        page.put("next_after", after + limit < history.size() ? after + limit : null);
        return new Reply(200, page);
    }

    static Reply book(String id, Account account, JsonObject asked, String key) throws Exception {
        JsonObject first = account.keys.get(key);
        if (first != null) {
            if (asked.keySet().stream().allMatch(name -> asked.get(name).equals(first.get(name)))) {
                return new Reply(200, first);
            }
            throw new Refusal(409, "idempotency_conflict");
        }
        Portfolio.replay(account.history, Instant.MAX).apply(asked);
        var last = account.history.stream().map(done -> done.get("timestamp")).reduce((older, newer) -> newer);
        Instant earliest = Instant.parse(last.orElse(account.opened.get("created_at")).getAsString()).plusNanos(1000);
        asked.addProperty("timestamp", TIME.format(Collections.max(List.of(earliest, Instant.now()))));
        asked.addProperty("sequence", account.history.size() + 1);
        keep(new Event(id, key, asked));
        return new Reply(201, asked);
    }
}
