import Anser from 'anser';
import * as React from 'react';

/** Text with its colours. It follows new lines until the user scrolls up. */
export const Terminal = React.memo(function Terminal(props: { text: string; label: string }) {
  const pieces = Anser.ansiToJson(props.text, { use_classes: true, remove_empty: true });
  return (
    <div
      className="raylab-Terminal jp-RenderedText"
      tabIndex={0}
      role="group"
      aria-label={props.label}
    >
      <pre>
        {pieces.map(({ content, fg, bg, decorations }, index) => {
          const classes = [colourClass(fg, 'fg'), colourClass(bg, 'bg')];
          classes.push(...decorations.map(name => `ansi-${name}`));
          return (
            <span key={index} className={classes.join(' ').trim() || undefined}>
              {content}
            </span>
          );
        })}
      </pre>
    </div>
  );
});

/** Gives the name that JupyterLab's own outputs use for a colour, so that themes apply. */
function colourClass(colour: string | null, layer: 'fg' | 'bg'): string {
  return colour ? `${colour.replace(/bright-(\w+)/, '$1-intense')}-${layer}` : '';
}
