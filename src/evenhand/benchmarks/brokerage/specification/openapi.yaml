openapi: 3.1.0
info: {title: Brokerage, version: "1"}
paths:
  /health:
    get:
      responses:
        "200":
          description: Ready
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
  /accounts:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties: {name: {type: string, minLength: 1, maxLength: 100}}
      responses:
        "201": {$ref: "#/components/responses/Account"}
        "400": &error {$ref: "#/components/responses/Error"}
  /accounts/{id}:
    parameters:
      - &id {name: id, in: path, required: true, schema: {type: string}}
    get:
      responses:
        "200": {$ref: "#/components/responses/Account"}
        "404": *error
  /accounts/{id}/deposits:
    parameters: &keyed
      - *id
      - {name: Idempotency-Key, in: header, schema: {type: string, pattern: "^[A-Za-z0-9_-]{1,64}$"}}
    post:
      requestBody: &cash
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties: {amount: {type: string, pattern: '^[0-9]{1,15}(\.[0-9]{1,2})?$'}}
      responses: &booked
        "201": {$ref: "#/components/responses/Transaction"}
        "200": {$ref: "#/components/responses/Transaction"}
        "400": *error
        "404": *error
        "409": *error
        "422": *error
  /accounts/{id}/withdrawals:
    parameters: *keyed
    post: {requestBody: *cash, responses: *booked}
  /accounts/{id}/orders:
    parameters: *keyed
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [side, symbol, quantity, price]
              properties:
                side: {enum: [BUY, SELL]}
                symbol: &symbol {type: string, pattern: "^[A-Z]{1,8}$"}
                quantity: {type: integer, minimum: 1, maximum: 1000000}
                price: {type: string, pattern: '^[0-9]{1,9}(\.[0-9]{1,4})?$'}
      responses: *booked
  /accounts/{id}/transactions:
    parameters:
      - *id
      - {name: after, in: query, schema: {type: integer, minimum: 0, maximum: 1000000000, default: 0}}
      - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
    get:
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [items, next_after]
                additionalProperties: false
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Transaction"}}
                  next_after: {type: [integer, "null"]}
        "400": *error
        "404": *error
  /accounts/{id}/portfolio:
    parameters:
      - *id
      - {name: as_of, in: query, schema: {type: string, format: date-time}}
    get:
      responses:
        "200":
          description: The portfolio
          content:
            application/json:
              schema:
                type: object
                required: [cash, realized_gain, positions]
                additionalProperties: false
                properties:
                  cash: &money {type: string, pattern: '^-?(0|[1-9][0-9]*)\.[0-9]{2}$'}
                  realized_gain: *money
                  positions:
                    type: array
                    items:
                      type: object
                      required: [symbol, quantity, cost_basis]
                      additionalProperties: false
                      properties: {symbol: *symbol, quantity: &count {type: integer, minimum: 1}, cost_basis: *money}
        "400": *error
        "404": *error
components:
  responses:
    Account:
      description: An account
      content:
        application/json:
          schema:
            type: object
            required: [id, name, cash, created_at]
            additionalProperties: false
            properties:
              id: {type: string, pattern: "^[A-Za-z0-9_-]{1,64}$"}
              name: {type: string}
              cash: *money
              created_at: &time {type: string, pattern: '^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$'}
    Transaction:
      description: A transaction
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Transaction"}
    Error:
      description: A refusal
      content:
        application/json:
          schema:
            type: object
            required: [code, message]
            additionalProperties: false
            properties:
              code:
                enum: [account_not_found, invalid_request, idempotency_conflict, insufficient_funds, insufficient_shares]
              message: {type: string}
  schemas:
    Transaction:
      type: object
      required: [sequence, type, timestamp, amount, cash_after]
      additionalProperties: false
      properties:
        sequence: *count
        type: {enum: [DEPOSIT, WITHDRAWAL, BUY, SELL]}
        timestamp: *time
        amount: *money
        cash_after: *money
        symbol: *symbol
        quantity: *count
        price: {type: string, pattern: '^(0|[1-9][0-9]*)\.[0-9]{4}$'}
        realized_gain: *money
