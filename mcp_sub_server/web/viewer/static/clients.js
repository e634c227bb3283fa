// The clients of one trace. The server sends each again whenever it changes.

export class Clients {
  newestFirst = [];
  #byId = new Map();
  /** A name -> how many clients have it. */
  #namesakes = new Map();

  /** Returns whether rows that are already here now belong to a client of another name. */
  take(changed) {
    const isRenamed = changed.some((client) => {
      const known = this.#byId.get(client.id);
      return known && (known.name !== client.name || known.same_as !== client.same_as);
    });
    if (!changed.length) return false;
    for (const client of changed) this.#byId.set(client.id, client);
    const own = [...this.#byId.values()].filter((client) => !client.same_as);
    this.newestFirst = own.sort((a, b) => b.id - a.id);
    this.#namesakes.clear();
    for (const { name } of own) this.#namesakes.set(name, (this.#namesakes.get(name) ?? 0) + 1);
    return isRenamed;
  }

  get(id) {
    const client = this.#byId.get(id);
    return client?.same_as ? this.#byId.get(client.same_as) : client;
  }

  /** The name of a row's client, with the number of its first record where that is needed. */
  nameFor(row) {
    const { id, name } = this.get(row.client);
    const ids = row.possible_clients ?? (this.#namesakes.get(name) > 1 ? [id] : []);
    return `${name || "unnamed"} ${ids.map((each) => `#${each}`).join(" or ")}`.trim();
  }
}
