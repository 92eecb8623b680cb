// What a tab remembers for one user across a reload: their drafts, and which conversation they were in.

export const PREFIX = "toolway.chat:";

/** Forgets whatever another user left here. A page that may not use storage simply remembers nothing. */
export function memoryOf(gateway, { tenant, user }) {
  const [name, owner] = [PREFIX + gateway, JSON.stringify([tenant, user])];
  const read = () => {
    try {
      const stored = JSON.parse(sessionStorage.getItem(name));
      return stored?.owner === owner ? stored.values : {};
    } catch {
      return {};
    }
  };
  const write = (values) => {
    try {
      sessionStorage.setItem(name, JSON.stringify({ owner, values }));
    } catch {}
  };
  write(read());
  return { get: (key) => read()[key], set: (key, value) => write({ ...read(), [key]: value }) };
}
