import type { Curve } from '../records/wire';

export interface Point {
  readonly step: number;
  readonly value: number;
  readonly x: number;
  readonly y: number;
}

/** Leaves room for the dot that marks a point. */
const MARGIN = 3;

/** Scales a curve to fill a box. A single point, or a constant value, is centred. */
export function plot({ steps, values }: Curve, width: number, height: number): Point[] {
  const [toX, toY] = [scale(steps, width), scale(values, height)];
  return values.map((value, index) => {
    const step = steps[index]!;
    return { step, value, x: toX(step), y: height - toY(value) };
  });
}

function scale(numbers: readonly number[], length: number): (value: number) => number {
  // Halving first keeps the difference of two very large numbers finite.
  const [low, high] = [Math.min(...numbers) / 2, Math.max(...numbers) / 2];
  return value => {
    const share = high > low ? (value / 2 - low) / (high - low) : 0.5;
    return MARGIN + share * (length - 2 * MARGIN);
  };
}

/** `points` must not be empty. */
export function nearestPoint(points: readonly Point[], x: number): Point {
  return points.reduce((best, point) =>
    Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best
  );
}
