/** The `%ray_init` line that starts a profile. */
export function initMagic(
  profile: string,
  simulate: boolean,
  options: Record<string, string | null | undefined> = {}
): string {
  const flags = Object.entries(options).map(([name, value]) =>
    value ? ` --${name} ${quoteArgument(value)}` : ''
  );
  const line = `%ray_init ${quoteArgument(profile)}${flags.join('')}`;
  return simulate ? `${line} --simulate` : line;
}

function quoteArgument(text: string): string {
  if (/^[\w.-]+$/.test(text)) {
    return text;
  }
  // A magic's arguments are split as a shell would split them.
  const quoted = `'${text.replaceAll("'", `'"'"'`)}'`;
  // IPython expands `$name` and `{name}` in a magic's line, unless these characters are doubled.
  return quoted.replace(/[${}]/g, '$&$&');
}
