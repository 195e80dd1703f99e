package app;

import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;

/** Lines that outlast the process: in PostgreSQL if there is one, and else in a file. */
final class Journal {
    private Connection db;
    private Path file;

    List<String> open() throws Exception {
        if (System.getenv("DATABASE_URL") == null) {
            file = Path.of(System.getenv("DATA_DIR"), "journal");
            return Files.exists(file) ? Files.readAllLines(file) : List.of();
        }
        URI url = URI.create(System.getenv("DATABASE_URL"));
        String[] user = url.getUserInfo().split(":");
        while (db == null) {
            try {
                String address = "jdbc:postgresql://%s:%d%s".formatted(url.getHost(), url.getPort(), url.getPath());
                db = DriverManager.getConnection(address, user[0], user[1]);
            } catch (SQLException starting) {
                Thread.sleep(200);
            }
        }
        db.createStatement().execute("CREATE TABLE IF NOT EXISTS journal (n serial PRIMARY KEY, line text)");
        List<String> lines = new ArrayList<>();
        var rows = db.createStatement().executeQuery("SELECT line FROM journal ORDER BY n");
        while (rows.next()) lines.add(rows.getString(1));
        return lines;
    }

    void append(String line) throws Exception {
        if (db == null) {
            Files.writeString(file, line + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            return;
        }
        try (var insert = db.prepareStatement("INSERT INTO journal (line) VALUES (?)")) {
            insert.setString(1, line);
            insert.execute();
        }
    }
}
