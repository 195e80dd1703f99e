package app;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.sun.net.httpserver.HttpExchange;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;

/** A request. Each method throws if its part does not fit the contract. */
record Input(HttpExchange exchange) {
    JsonObject body() throws IOException {
        String text = new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8);
        return JsonParser.parseString(text).getAsJsonObject();
    }

    String query(String name, String otherwise) {
        String query = exchange.getRequestURI().getRawQuery();
        for (String pair : query == null ? new String[0] : query.split("&")) {
            String[] parts = pair.split("=", 2);
            if (parts[0].equals(name)) return URLDecoder.decode(parts[1], StandardCharsets.UTF_8);
        }
        return otherwise;
    }

    String key() {
        String key = exchange.getRequestHeaders().getFirst("Idempotency-Key");
        if (key != null && !key.matches("[A-Za-z0-9_-]{1,64}")) throw Refusal.invalid();
        return key;
    }

    JsonObject asked(String route) throws IOException {
        JsonObject body = body(), asked = new JsonObject();
        if (!route.equals("orders")) {
            asked.addProperty("type", route.equals("deposits") ? "DEPOSIT" : "WITHDRAWAL");
            asked.addProperty("amount", positive(body, "amount", 15, 2).toPlainString());
            return asked;
        }
        int quantity = within(body.get("quantity").toString(), 1, 1_000_000);
        BigDecimal price = positive(body, "price", 9, 4);
        asked.addProperty("type", text(body, "side", "BUY|SELL"));
        BigDecimal amount = price.multiply(BigDecimal.valueOf(quantity)).setScale(2, RoundingMode.HALF_EVEN);
        asked.addProperty("symbol", text(body, "symbol", "[A-Z]{1,8}"));
        asked.addProperty("quantity", quantity);
        asked.addProperty("price", price.toPlainString());
        asked.addProperty("amount", amount.toPlainString());
        return asked;
    }

    static String text(JsonObject body, String name, String pattern) {
        var value = body.getAsJsonPrimitive(name);
        if (!value.isString() || !value.getAsString().matches(pattern)) throw Refusal.invalid();
        return value.getAsString();
    }

    static int within(String written, int least, int most) {
        int value = Integer.parseInt(written);
        if (value < least || value > most) throw Refusal.invalid();
        return value;
    }

    private static BigDecimal positive(JsonObject body, String name, int digits, int places) {
        var value = new BigDecimal(text(body, name, "[0-9]{1,%d}(\\.[0-9]{1,%d})?".formatted(digits, places)));
        if (value.signum() == 0) throw Refusal.invalid();
        return value.setScale(places);
    }
}
