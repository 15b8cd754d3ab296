import type { Frame } from './wire';

const MASK = '***';

/**
 * Returns the number of a frame's line in a cell's present code, or null if that is not certain.
 *
 * The cell may have been edited since it ran, so the line is found by its text. Several lines with
 * that text are told apart by their order, as long as none of them was added or removed.
 */
export function findLine({ source, line, equal_lines }: Frame, code: string): number | null {
  const pieces = source.split(MASK).map(piece => piece.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  const pattern = new RegExp(`^${pieces.join('.+')}$`);
  const present = code
    .split('\n')
    .flatMap((text, index) => (source && pattern.test(text.trim()) ? [index + 1] : []));
  const original = equal_lines.length ? equal_lines : [line];
  return present.length === original.length ? (present[original.indexOf(line)] ?? null) : null;
}
